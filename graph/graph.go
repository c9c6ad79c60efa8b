// Package graph builds symbolic computations over logical shapes, and differentiates them.
//
// Nothing here computes or allocates a tensor: package engine compiles graphs and runs
// them. Ops return no error. A graph keeps its first one, which names the op and the Go
// line that built it; later ops do nothing, and Err and engine.Compile report it.
//
// Every op computes in float32 and rounds once, to its result's type.
package graph

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Graph is one entry point of a program. It is not safe for concurrent use.
type Graph ir.Builder

// New returns an empty graph. Its name appears in errors and explanations.
func New(name string) *Graph { return (*Graph)(ir.NewBuilder(name)) }

func (g *Graph) builder() *ir.Builder { return (*ir.Builder)(g) }

// Err returns the first error met in building the graph.
func (g *Graph) Err() error { return g.builder().Err() }

// Failf records an error, as an op does when its arguments are wrong. It is for
// libraries of layers; op names the one that failed.
func (g *Graph) Failf(op, format string, args ...any) {
	g.build(op, nil, func(b *ir.Builder, _ []*ir.Value) []*ir.Value {
		b.Failf(op, format, args...)
		return nil
	})
}

// Input declares a value that the caller supplies at each run, the same on every rank.
func (g *Graph) Input(name string, dtype tensor.DType, dims ...Dim) Value {
	return g.leaf(ir.Input, ir.Port{Name: name, Type: ir.Type{DType: dtype, Shape: shapeOf(dims)}})
}

// Output makes x a result of each run.
func (g *Graph) Output(name string, x Value) {
	g.build("Output", []Value{x}, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return b.EmitAll(ir.Output, name, args[0])
	})
}

// Constant returns a copy of t as a value.
func (g *Graph) Constant(t *tensor.Tensor) Value {
	copied := tensor.New(t.DType(), t.Shape()...)
	copy(copied.Bytes(), t.Bytes())
	return g.leaf(ir.Constant, copied)
}

// Scalar returns a float32 constant with no dimensions.
func (g *Graph) Scalar(x float64) Value {
	return g.one("Scalar", nil, func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Scalar(x) })
}

// Iota returns 0, 1, 2, ... as int32, along one dimension.
func (g *Graph) Iota(dim Dim) Value { return g.leaf(ir.Iota, dim.unwrap()) }

// Read returns the latest value of v: what Write last gave it in this graph, or else
// its value when the run starts.
func (g *Graph) Read(v *Variable) Value {
	return g.one("Read", nil, func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Load((*ir.Variable)(v)) })
}

// Write gives v the value x, which must have v's type and shape. The engine updates the
// variable in place wherever its old value is no longer needed.
func (g *Graph) Write(v *Variable, x Value) {
	g.build("Write", []Value{x}, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		b.Store((*ir.Variable)(v), args[0])
		return nil
	})
}

// Substitute runs build with other variables in the place of the map's keys, so that the same layers can run on a copy of
// their weights. Read of a key reads its substitute and casts that to the key's type, and Write writes the substitute. The
// two must have one shape. Calls may nest, and the innermost one that has a key decides.
func (g *Graph) Substitute(with map[*Variable]*Variable, build func()) {
	substitutes := make(map[*ir.Variable]*ir.Variable, len(with))
	for v, other := range with {
		if v == nil || other == nil || !slices.Equal(v.Shape(), other.Shape()) {
			g.Failf("Substitute", "each variable needs a substitute of its own shape")
		}
		substitutes[(*ir.Variable)(v)] = (*ir.Variable)(other)
	}
	g.builder().Substitute(substitutes, build)
}

// Block marks what build adds as one of a model's repeated blocks, such as a decoder
// layer. With recomputation on, only the values that leave a block are kept for the
// backward pass.
func (g *Graph) Block(build func()) { g.builder().Block(build) }

func (g *Graph) leaf(op ir.Op, attr any) Value {
	return g.one(op.String(), nil, func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Emit(op, attr) })
}

// apply builds one node of an op, for the function of that name.
func apply(name string, op ir.Op, attr any, args ...Value) Value {
	return graphOf(args).one(name, args, func(b *ir.Builder, args []*ir.Value) *ir.Value { return b.Emit(op, attr, args...) })
}

// build checks that args belong to g and runs emit on them. It returns nil on a failure.
func (g *Graph) build(op string, args []Value, emit func(*ir.Builder, []*ir.Value) []*ir.Value) []*ir.Value {
	if g == nil {
		return nil
	}
	var results []*ir.Value
	g.builder().Record(func() {
		unwrapped := make([]*ir.Value, len(args))
		for i, arg := range args {
			if arg.g != g || arg.v == nil {
				g.builder().Failf(op, "argument %d is not a value of this graph", i+1)
			}
			unwrapped[i] = arg.v
		}
		results = emit(g.builder(), unwrapped)
	})
	return results
}

// several is build for an op with count results, which are invalid on a failure.
func (g *Graph) several(op string, count int, args []Value, emit func(*ir.Builder, []*ir.Value) []*ir.Value) []Value {
	values := slices.Repeat([]Value{{g: g}}, count)
	for i, result := range g.build(op, args, emit) {
		values[i].v = result
	}
	return values
}

func (g *Graph) one(op string, args []Value, emit func(*ir.Builder, []*ir.Value) *ir.Value) Value {
	return g.several(op, 1, args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return []*ir.Value{emit(b, args)}
	})[0]
}

// graphOf returns the graph of the first value that has one.
func graphOf(values []Value) *Graph {
	for _, v := range values {
		if v.g != nil {
			return v.g
		}
	}
	return nil
}

// derive builds one value from others.
func derive(op string, emit func(*ir.Builder, []*ir.Value) *ir.Value, args ...Value) Value {
	return graphOf(args).one(op, args, emit)
}

// Grad returns the gradient of the scalar y with respect to each of xs. It builds only
// what those gradients need. A value that y does not depend on gets zeros. On a mesh, the
// gradient of a value that all batches share, such as a weight, is summed over them.
func Grad(y Value, xs ...Value) []Value {
	args := append([]Value{y}, xs...)
	return graphOf(args).several("Grad", len(xs), args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return b.Grad(args[0], args[1:])
	})
}
