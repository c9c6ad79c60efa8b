package hlo

import (
	"fmt"
	"slices"
)

// Run returns the numbers from first up to end.
func Run(first, end int) (numbers []int) {
	for i := first; i < end; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

// Resized returns the type with other sizes in place of one dimension.
func (t Type) Resized(dim int, sizes ...int) Type {
	return Type{t.Element, slices.Concat(t.Dims[:dim], sizes, t.Dims[dim+1:])}
}

// Spread repeats v to fill a shape, in which its own dimensions are those listed.
func (v Value) Spread(dims []int, own ...int) Value {
	if len(dims) == len(own) {
		return v
	}
	return v.module.one("broadcast_in_dim", Type{v.Element, dims}, "broadcast_dimensions = "+array(own), v)
}

// Reshape gives the same elements another shape.
func (v Value) Reshape(dims ...int) Value {
	return v.module.one("reshape", Type{v.Element, dims}, "", v)
}

// Transpose returns the array whose dimension i is dimension order[i] of v.
func (v Value) Transpose(order ...int) Value {
	dims := make([]int, len(order))
	for i, from := range order {
		dims[i] = v.Dims[from]
	}
	return v.module.one("transpose", Type{v.Element, dims}, "permutation = "+array(order), v)
}

// only returns a number for each of v's dimensions: x for one, and 0 for the rest.
func (v Value) only(dim, x int) []int {
	numbers := make([]int, len(v.Dims))
	numbers[dim] = x
	return numbers
}

// Slice returns the indices from first up to end of a dimension.
func (v Value) Slice(dim, first, end int) Value {
	attributes := fmt.Sprintf("start_indices = %s, limit_indices = %s, strides = %s",
		array(v.only(dim, first)), array(v.Resized(dim, end).Dims), array(slices.Repeat([]int{1}, len(v.Dims))))
	return v.module.one("slice", v.Resized(dim, end-first), attributes, v)
}

// Fit cuts a dimension short, or extends it with zeros.
func (v Value) Fit(dim, size int) Value {
	if size == v.Dims[dim] {
		return v
	} else if size < v.Dims[dim] {
		return v.Slice(dim, 0, size)
	}
	return v.pad(dim, 0, size-v.Dims[dim])
}

// Shift moves the first dimension's elements to later indices, or to earlier ones if by is negative, and fills with zeros.
func (v Value) Shift(by int) Value { return v.pad(0, by, -by) }

// pad adds zeros at both ends of a dimension. A negative count cuts that end off.
func (v Value) pad(dim, before, after int) Value {
	attributes := fmt.Sprintf("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
		array(v.only(dim, before)), array(v.only(dim, after)), array(v.only(dim, 0)))
	return v.module.one("pad", v.Resized(dim, before+v.Dims[dim]+after), attributes, v, v.module.Scalar(v.Element, 0))
}

// Concat joins arrays along a dimension.
func Concat(dim int, parts ...Value) Value {
	size := 0
	for _, part := range parts {
		size += part.Dims[dim]
	}
	return parts[0].module.one("concatenate", parts[0].Resized(dim, size), fmt.Sprintf("dimension = %d : i64", dim), parts...)
}

func (v Value) corner(dim int, first Value) []Value {
	corner := slices.Repeat([]Value{v.module.Int(0)}, len(v.Dims))
	corner[dim] = first
	return corner
}

// Block returns that many indices of a dimension, from a computed one on.
func (v Value) Block(dim int, first Value, size int) Value {
	t := v.Resized(dim, size)
	return v.module.one("dynamic_slice", t, "slice_sizes = "+array(t.Dims), append([]Value{v}, v.corner(dim, first)...)...)
}

// WithBlock returns v with a block in place of the one that Block would return.
func (v Value) WithBlock(dim int, first, block Value) Value {
	return v.module.one("dynamic_update_slice", v.Type, "", append([]Value{v, block}, v.corner(dim, first)...)...)
}

// Take picks from a dimension. An index that is out of range counts as the nearest that is not.
func (v Value) Take(dim int, indices Value) Value {
	t, rank := v.Resized(dim, indices.Dims...), len(indices.Dims)
	if v.Dims[dim] == 0 {
		return v.module.Full(t, 0)
	}
	attributes := fmt.Sprintf("dimension_numbers = #stablehlo.gather<offset_dims = [%s], collapsed_slice_dims = [%d], "+
		"start_index_map = [%[2]d], index_vector_dim = %d>, slice_sizes = %s",
		list(append(Run(0, dim), Run(dim+rank, len(t.Dims))...)), dim, rank, array(v.Resized(dim, 1).Dims))
	return v.module.one("gather", t, attributes, v, indices)
}

// TakeEach picks from each row of a matrix by its own row of indices. One that is out of range picks some other element.
func (v Value) TakeEach(indices Value) Value {
	rows, width := v.Dims[0], v.Dims[1]
	return v.Reshape(rows*width).Take(0, v.module.Iota(rows).Mul(width).Spread(indices.Dims, 0).Add(indices))
}

// AddRows adds each of rows to the row of v that its index names, if there is one.
func (v Value) AddRows(indices, rows Value) Value {
	return v.scatterRows(indices, rows, v.combiner("add"))
}

// WithRows puts each of rows in place of the row of v that its index names, if there is one.
func (v Value) WithRows(indices, rows Value) Value { return v.scatterRows(indices, rows, v.replacer()) }

func (v Value) scatterRows(indices, rows Value, combine region) Value {
	rank := len(indices.Dims)
	attributes := fmt.Sprintf("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [%s], "+
		"inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = %d>",
		list(Run(rank, len(rows.Dims))), rank)
	return v.module.emit("scatter", []Type{v.Type}, []Value{v, indices, rows}, attributes, combine)[0]
}

// WithBlocks puts each of blocks, which have one dimension more than v, where its row of corners says. It drops a block that
// does not fit. A corner has an index for every dimension, since XLA would transpose v to bring the indexed ones to the front.
func (v Value) WithBlocks(corners, blocks Value) Value {
	rank := len(v.Dims)
	attributes := fmt.Sprintf("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [%s], "+
		"scatter_dims_to_operand_dims = [%s], index_vector_dim = 1>", list(Run(1, rank+1)), list(Run(0, rank)))
	return v.module.emit("scatter", []Type{v.Type}, []Value{v, corners, blocks}, attributes, v.replacer())[0]
}

// replacer returns the region that keeps the second of two of v's elements.
func (v Value) replacer() region {
	scalar := Type{Element: v.Element}
	return region{[]Type{scalar, scalar}, func(p []Value) []Value { return p[1:] }}
}
