// Package foreach applies elementwise ops to lists of values, as optimizers do.
//
// The tensors of a list may differ in shape and float type, and may be empty. Each result
// has the type of its element in the first list: it is computed in float32 and rounded
// once. The compiler fuses a chain of these ops into one pass over memory.
package foreach

import (
	"math"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// List is a list of float values of one graph.
type List = []graph.Value

// Operand is a number or a scalar value, used for every tensor, or a list with one entry
// for each tensor: a number, a scalar value, or a value of that tensor's shape.
type Operand interface {
	int | float64 | graph.Value | []float64 | List
}

// Read returns the latest values of the variables.
func Read(g *graph.Graph, variables []*graph.Variable) List {
	values := make(List, len(variables))
	for i, v := range variables {
		values[i] = g.Read(v)
	}
	return values
}

// Write stores xs in the variables, each converted to its variable's type.
func Write(variables []*graph.Variable, xs List) {
	if sameLength("Write", xs, len(variables)) {
		for i, x := range xs {
			x.Graph().Write(variables[i], graph.Cast(x, variables[i].DType()))
		}
	}
}

// Zero returns zeros like each of xs, even where x is not finite.
func Zero(xs List) List { return unary("Zero", xs, graph.ZerosLike) }

// Copy returns the source in the types and shapes of xs.
func Copy[S Operand](xs List, source S) List {
	return binary("Copy", xs, source, func(x, y graph.Value) graph.Value { return graph.Broadcast(y, x.Dims()...) })
}

// Neg returns -x.
func Neg(xs List) List { return unary("Neg", xs, graph.Neg) }

// Abs returns |x|.
func Abs(xs List) List { return unary("Abs", xs, graph.Abs) }

// Sqrt returns √x.
func Sqrt(xs List) List { return unary("Sqrt", xs, graph.Sqrt) }

// Sign returns -1, 0 or 1.
func Sign(xs List) List { return unary("Sign", xs, graph.Sign) }

// Reciprocal returns 1 / x.
func Reciprocal(xs List) List {
	return binary("Reciprocal", xs, 1, func(x, one graph.Value) graph.Value { return graph.Div(one, x) })
}

// Add returns x + y.
func Add[Y Operand](xs List, y Y) List { return binary("Add", xs, y, graph.Add) }

// Sub returns x - y.
func Sub[Y Operand](xs List, y Y) List { return binary("Sub", xs, y, graph.Sub) }

// Mul returns x × y.
func Mul[Y Operand](xs List, y Y) List { return binary("Mul", xs, y, graph.Mul) }

// Div returns x / y.
func Div[Y Operand](xs List, y Y) List { return binary("Div", xs, y, graph.Div) }

// Maximum returns the larger of x and y.
func Maximum[Y Operand](xs List, y Y) List { return binary("Maximum", xs, y, graph.Maximum) }

// Minimum returns the smaller of x and y.
func Minimum[Y Operand](xs List, y Y) List { return binary("Minimum", xs, y, graph.Minimum) }

// Select returns x where the condition is not 0, and y elsewhere.
func Select[C, Y Operand](condition C, xs List, y Y) List {
	return apply("Select", xs, []any{condition, y}, func(x graph.Value, args List) graph.Value {
		return graph.Select(args[0], x, args[1])
	})
}

// Lerp returns x + weight × (end - x). It measures from the nearer end, so that a weight
// of 1 gives end exactly.
func Lerp[W Operand](xs, ends List, weight W) List {
	return apply("Lerp", xs, []any{ends, weight}, func(x graph.Value, args List) graph.Value {
		g, end, w := x.Graph(), args[0], args[1]
		gap := graph.Sub(end, x)
		fromStart := graph.Add(x, graph.Mul(w, gap))
		if constant, ok := any(weight).(float64); ok && math.Abs(constant) < 0.5 {
			return fromStart
		}
		fromEnd := graph.Sub(end, graph.Mul(graph.Sub(g.Scalar(1), w), gap))
		return graph.Select(graph.Less(graph.Abs(w), g.Scalar(0.5)), fromStart, fromEnd)
	})
}

// AddCMul returns x + scale × a × b.
func AddCMul[S Operand](xs, as, bs List, scale S) List {
	return addScaled("AddCMul", xs, as, bs, scale, graph.Mul)
}

// AddCDiv returns x + scale × a / b.
func AddCDiv[S Operand](xs, as, bs List, scale S) List {
	return addScaled("AddCDiv", xs, as, bs, scale, graph.Div)
}

// Norm returns the p-norm of each tensor as a float32 scalar. p is positive and may be
// infinite. The norm of an empty tensor is 0.
func Norm(xs List, p float64) List {
	norms := make(List, len(xs))
	for i, x := range xs {
		g, magnitude := x.Graph(), graph.Abs(graph.Cast(x, tensor.Float32))
		power := func(v graph.Value, p float64) graph.Value { return graph.Exp(graph.Scale(graph.Log(v), p)) }
		switch {
		case p == 2:
			norms[i] = graph.Sqrt(graph.SumSquares(x))
		case p == 1:
			norms[i] = graph.Sum(magnitude)
		case math.IsInf(p, 1):
			norms[i] = graph.Maximum(graph.Max(magnitude), g.Scalar(0))
		case p > 0:
			norms[i] = power(graph.Sum(power(magnitude, p)), 1/p)
		default:
			g.Failf("foreach.Norm", "the order %v is not positive", p)
		}
	}
	return norms
}

func unary(op string, xs List, f func(graph.Value) graph.Value) List {
	return apply(op, xs, nil, func(x graph.Value, _ List) graph.Value { return f(x) })
}

func binary(op string, xs List, y any, f func(x, y graph.Value) graph.Value) List {
	return apply(op, xs, []any{y}, func(x graph.Value, args List) graph.Value { return f(x, args[0]) })
}

func addScaled(op string, xs, as, bs List, scale any, f func(a, b graph.Value) graph.Value) List {
	return apply(op, xs, []any{as, bs, scale}, func(x graph.Value, args List) graph.Value {
		return graph.Add(x, f(graph.Mul(args[2], args[0]), args[1]))
	})
}

// apply calls f on each tensor and its entries of the operands, all as float32.
func apply(op string, xs List, operands []any, f func(x graph.Value, args List) graph.Value) List {
	results := make(List, len(xs))
	for _, operand := range operands {
		if !fits(op, xs, operand) {
			return results
		}
	}
	for i, x := range xs {
		args := make(List, len(operands))
		for j, operand := range operands {
			args[j] = graph.Cast(entry(x.Graph(), operand, i), tensor.Float32)
			if dims := args[j].Dims(); len(dims) > 0 && !slices.Equal(dims, x.Dims()) {
				x.Graph().Failf("foreach."+op, "tensor %d has shape %v, but its operand has %v", i, x.Dims(), dims)
			}
		}
		results[i] = graph.Cast(f(graph.Cast(x, tensor.Float32), args), x.DType())
	}
	return results
}

func entry(g *graph.Graph, operand any, i int) graph.Value {
	switch operand := operand.(type) {
	case int:
		return g.Scalar(float64(operand))
	case float64:
		return g.Scalar(operand)
	case []float64:
		return g.Scalar(operand[i])
	case List:
		return operand[i]
	}
	return operand.(graph.Value)
}

func fits(op string, xs List, operand any) bool {
	switch operand := operand.(type) {
	case []float64:
		return sameLength(op, xs, len(operand))
	case List:
		return sameLength(op, xs, len(operand)) || sameLength(op, operand, len(xs))
	}
	return true
}

func sameLength(op string, xs List, length int) bool {
	if len(xs) != length && len(xs) > 0 {
		xs[0].Graph().Failf("foreach."+op, "the lists have %d and %d entries", len(xs), length)
	}
	return len(xs) == length
}
