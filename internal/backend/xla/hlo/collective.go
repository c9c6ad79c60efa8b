package hlo

import (
	"fmt"
)

// Replica returns the I32 number of the replica that runs.
func (m *Module) Replica() Value { return m.one("replica_id", Type{Element: U32}, "").To(I32) }

// Groups divides the replicas into those that take part in one collective, each group in order.
type Groups [][]int

func (g Groups) attribute() string {
	rows := join(g, func(group []int) string { return "[" + list(group) + "]" })
	return fmt.Sprintf("replica_groups = dense<[%s]> : tensor<%dx%dxi64>", rows, len(g), len(g[0]))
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
