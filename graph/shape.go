package graph

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Reshape regroups the fixed dimensions of x, at no cost. Dynamic ones stay as they are.
func Reshape(x Value, dims ...Dim) Value {
	return derive("Reshape", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		return b.Reshape(args[0], shapeOf(dims)...)
	}, x)
}

// Transpose reorders dimensions: dimension i of the result is dimension order[i] of x.
func Transpose(x Value, order ...int) Value {
	return apply("Transpose", ir.Transpose, slices.Clone(order), x)
}

// Broadcast repeats x to the given shape, by NumPy's rule.
func Broadcast(x Value, dims ...Dim) Value {
	return derive("Broadcast", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		expanded, fits := b.Expand(args[0], shapeOf(dims))
		if !fits {
			b.Failf("Broadcast", "cannot stretch %v to %v", args[0].Shape, shapeOf(dims))
		}
		return expanded
	}, x)
}

// ZerosLike returns zeros of the type and shape of x.
func ZerosLike(x Value) Value {
	return derive("ZerosLike", func(b *ir.Builder, args []*ir.Value) *ir.Value { return b.Zeros(args[0].Type) }, x)
}

// Slice returns indices [start, end) of a fixed dimension of x.
func Slice(x Value, dim, start, end int) Value {
	return derive("Slice", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		return b.Emit(ir.Slice, ir.Between(axis(b, "Slice", args[0], dim), start, end), args[0])
	}, x)
}

// Range is the indices from Start up to, but not including, End.
type Range struct {
	Start, End int
}

// ReplaceRows returns x with some of its rows replaced. The ranges ascend and do not overlap,
// and rows holds their replacements, stacked. The gradient of rows costs only what those rows do.
func ReplaceRows(x, rows Value, ranges ...Range) Value {
	selection := ir.Selection{Spans: make([]ir.Span, len(ranges))}
	for i, r := range ranges {
		selection.Spans[i] = ir.Span(r)
	}
	return apply("ReplaceRows", ir.Overlay, selection, x, rows)
}

// Concat joins one or more values of one type along a fixed dimension.
func Concat(dim int, parts ...Value) Value {
	return derive("Concat", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		dim = axis(b, "Concat", args[0], dim)
		if len(args) == 1 {
			return args[0]
		}
		return b.Emit(ir.Concat, dim, args...)
	}, parts...)
}

// Gather returns the rows of table at the int32 indices. An index outside the table
// fails the run.
func Gather(table, indices Value) Value {
	return apply("Gather", ir.Gather, ir.Lookup{Rows: table.Dim(0).unwrap(), Out: table.DType()}, table, indices)
}

// Scatter returns a table of count rows, each the sum of the rows whose int32 index names it. It is Gather's gradient.
func Scatter(rows, indices Value, count Dim) Value {
	return derive("Scatter", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		return b.Emit(ir.Scatter, ir.Lookup{Rows: count.unwrap(), Out: rows.DType()}, args[0], args[1], nil)
	}, rows, indices)
}

// Sum adds up the given dimensions of x, or all if none is given.
func Sum(x Value, dims ...int) Value { return reduce(ir.Sum, x, dims) }

// Max returns the largest element along the given dimensions of x, or along all if none
// is given. The largest of no elements is -Inf.
func Max(x Value, dims ...int) Value { return reduce(ir.Max, x, dims) }

// SumSquares returns the sum of the squares of all elements, as a float32 scalar.
func SumSquares(x Value) Value {
	return apply("SumSquares", ir.SumSquares, ir.Reduction{To: x.typ().Rank(), Out: tensor.Float32}, x)
}

// reduce removes each run of neighbouring dimensions in turn, and rounds after the last.
func reduce(op ir.Op, x Value, dims []int) Value {
	return derive(op.String(), func(b *ir.Builder, args []*ir.Value) *ir.Value {
		y := args[0]
		removed := slices.Repeat([]bool{len(dims) == 0}, y.Rank())
		for _, dim := range dims {
			removed[axis(b, op.String(), y, dim)] = true
		}
		for to := len(removed); to > 0; to-- {
			if from := to - 1; removed[from] {
				for from > 0 && removed[from-1] {
					from--
				}
				out := x.DType()
				if slices.Contains(removed[:from], true) {
					out = tensor.Float32
				}
				y, to = b.Emit(op, ir.Reduction{From: from, To: to, Out: out}, y), from+1
			}
		}
		return y
	}, x)
}
