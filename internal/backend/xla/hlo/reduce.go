package hlo

import (
	"fmt"
	"math"
	"slices"
)

// combiner returns the region that applies an op to two of v's elements.
func (v Value) combiner(op string) region {
	scalar := Type{Element: v.Element}
	return region{[]Type{scalar, scalar}, func(p []Value) []Value { return []Value{p[0].Apply(op, p[1])} }}
}

func (v Value) reduce(op string, start float64, dims []int) Value {
	t := Type{v.Element, without(v.Dims, dims)}
	operands := []Value{v, v.module.Scalar(v.Element, start)}
	return v.module.emit("reduce", []Type{t}, operands, "dimensions = "+array(dims), v.combiner(op))[0]
}

func without(sizes, dims []int) (rest []int) {
	for dim, size := range sizes {
		if !slices.Contains(dims, dim) {
			rest = append(rest, size)
		}
	}
	return rest
}

// Sum adds along dimensions.
func (v Value) Sum(dims ...int) Value { return v.reduce("add", 0, dims) }

// Largest returns the maximum of floats, I32s or U32s along dimensions.
func (v Value) Largest(dims ...int) Value {
	switch v.Element {
	case U32:
		return v.reduce("maximum", 0, dims)
	case I32:
		return v.reduce("maximum", math.MinInt32, dims)
	default:
		return v.reduce("maximum", math.Inf(-1), dims)
	}
}

// Least returns the minimum of I32s along dimensions.
func (v Value) Least(dims ...int) Value { return v.reduce("minimum", math.MaxInt32, dims) }

// RunningSum returns, for each element of a vector, the sum of it and those before it.
func (v Value) RunningSum() Value {
	attributes := fmt.Sprintf("window_dimensions = %s, padding = dense<[[%d, 0]]> : tensor<1x2xi64>",
		array(v.Dims), v.Dims[0]-1)
	operands := []Value{v, v.module.Scalar(v.Element, 0)}
	return v.module.emit("reduce_window", []Type{v.Type}, operands, attributes, v.combiner("add"))[0]
}

// Sorted returns the last dimension in ascending order, and the index that each element had. Equal ones keep their order.
func (v Value) Sorted() (sorted, from Value) {
	last := len(v.Dims) - 1
	return v.SortedWith(v.module.Iota(v.Dims[last]).Spread(v.Dims, last))
}

// SortedWith is Sorted, but moves the elements of another array along with v's.
func (v Value) SortedWith(other Value) (sorted, moved Value) {
	key, load := Type{Element: v.Element}, Type{Element: other.Element}
	less := region{[]Type{key, key, load, load}, func(p []Value) []Value { return []Value{p[0].Less(p[1])} }}
	operands := []Value{v, other}
	attributes := fmt.Sprintf("dimension = %d : i64, is_stable = true", len(v.Dims)-1)
	results := v.module.emit("sort", typesOf(operands), operands, attributes, less)
	return results[0], results[1]
}

// Dot multiplies two arrays of one element type. Their first dimensions, as many as batch, pair up; the listed ones are
// summed over; and the result has v's other dimensions before those of x. F32s keep all their bits, even on a GPU,
// unless the module allows TF32.
func (v Value) Dot(x Value, out Element, batch int, over, overOfX []int) Value {
	if v.module.WidenProducts && v.Element != F32 {
		return v.To(F32).Dot(x.To(F32), F32, batch, over, overOfX).To(out)
	}
	paired, precision := Run(0, batch), "DEFAULT"
	if v.Element == F32 && !v.module.TF32 {
		precision = "HIGHEST"
	}
	attributes := fmt.Sprintf("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [%s], "+
		"rhs_batching_dimensions = [%[1]s], lhs_contracting_dimensions = [%s], rhs_contracting_dimensions = [%s]>, "+
		"precision_config = [#stablehlo<precision %s>, #stablehlo<precision %[4]s>]",
		list(paired), list(over), list(overOfX), precision)
	dims := append(without(v.Dims, over), without(x.Dims, append(paired, overOfX...))...)
	return v.module.one("dot_general", Type{out, dims}, attributes+v.module.cost(), v, x)
}
