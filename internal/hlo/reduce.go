package hlo

import (
	"fmt"
	"math"
	"slices"
	"strings"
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

// Largest returns the maximum of floats, or of unsigned integers, along dimensions.
func (v Value) Largest(dims ...int) Value {
	if v.Element == U32 {
		return v.reduce("maximum", 0, dims)
	}
	return v.reduce("maximum", math.Inf(-1), dims)
}

// Least returns the minimum of I32s along dimensions.
func (v Value) Least(dims ...int) Value { return v.reduce("minimum", math.MaxInt32, dims) }

// Dot multiplies two arrays of one element type. Their first dimensions, as many as batch, pair up; the listed ones are
// summed over; and the result has v's other dimensions before those of x. F32s keep all their bits, even on a GPU.
func (v Value) Dot(x Value, out Element, batch int, over, overOfX []int) Value {
	if v.module.WidenProducts && v.Element != F32 {
		return v.To(F32).Dot(x.To(F32), F32, batch, over, overOfX).To(out)
	}
	paired, precision := Run(0, batch), "DEFAULT"
	if v.Element == F32 {
		precision = "HIGHEST"
	}
	attributes := fmt.Sprintf("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [%s], "+
		"rhs_batching_dimensions = [%[1]s], lhs_contracting_dimensions = [%s], rhs_contracting_dimensions = [%s]>, "+
		"precision_config = [#stablehlo<precision %s>, #stablehlo<precision %[4]s>]",
		list(paired), list(over), list(overOfX), precision)
	dims := append(without(v.Dims, over), without(x.Dims, append(paired, overOfX...))...)
	return v.module.one("dot_general", Type{out, dims}, attributes, v, x)
}

// Replica returns the I32 number of the replica that runs.
func (m *Module) Replica() Value { return m.one("replica_id", Type{Element: U32}, "").To(I32) }

// Groups divides the replicas into those that take part in one collective, each group in order.
type Groups [][]int

func (g Groups) attribute() string {
	rows := make([]string, len(g))
	for i, group := range g {
		rows[i] = "[" + list(group) + "]"
	}
	return fmt.Sprintf("replica_groups = dense<[%s]> : tensor<%dx%dxi64>", strings.Join(rows, ", "), len(g), len(g[0]))
}

// AllReduce sums v over a group.
func (v Value) AllReduce(g Groups) Value {
	return v.module.emit("all_reduce", []Type{v.Type}, []Value{v}, g.attribute(), v.combiner("add"))[0]
}

// ReduceScatter sums v over a group, and gives each member an equal part of a dimension.
func (v Value) ReduceScatter(g Groups, dim int) Value {
	attributes := fmt.Sprintf("%s, scatter_dimension = %d : i64", g.attribute(), dim)
	t := v.Resized(dim, v.Dims[dim]/len(g[0]))
	return v.module.emit("reduce_scatter", []Type{t}, []Value{v}, attributes, v.combiner("add"))[0]
}

// AllGather joins a group's values along a dimension.
func (v Value) AllGather(g Groups, dim int) Value {
	attributes := fmt.Sprintf("%s, all_gather_dim = %d : i64", g.attribute(), dim)
	return v.module.one("all_gather", v.Resized(dim, v.Dims[dim]*len(g[0])), attributes, v)
}

// AllToAll sends each member of a group an equal part of one dimension, and joins what arrives along another.
func (v Value) AllToAll(g Groups, split, join int) Value {
	count := len(g[0])
	attributes := fmt.Sprintf("%s, split_dimension = %d : i64, concat_dimension = %d : i64, split_count = %d : i64",
		g.attribute(), split, join, count)
	return v.module.one("all_to_all", v.Resized(split, v.Dims[split]/count).Resized(join, v.Dims[join]*count), attributes, v)
}
