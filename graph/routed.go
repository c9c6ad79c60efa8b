package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// TopK returns the int32 ids [rows k] of the k largest in each row of scores, the largest first. Of equal scores the one
// with the lower id comes first, and a NaN counts as larger than any number.
func TopK(scores Value, k int) Value { return apply("TopK", ir.TopK, k, scores) }

// Pick returns the elements of each row of x that the same row of ids [rows k] names. An id outside the row gives 0.
func Pick(x, ids Value) Value { return apply("Pick", ir.Pick, nil, x, ids) }

// RoutedMatMul is a linear layer in which each of the ids [tokens k] chooses an expert's weights. Those are stacked, as
// [experts×out in]. x is [tokens k in], or [tokens in] if a token's experts all read the same, and the result is
// [tokens k out]. An id outside [0, experts) gives zeros and costs nothing, and its row of x may hold anything.
func RoutedMatMul(x, weights, ids Value, experts int) Value {
	return route("RoutedMatMul", ir.Routing{Experts: experts}, nil, x, weights, ids)
}

// RoutedSection is RoutedMatMul for only some of the rows of each expert's weights, and so a range of its outputs. Computing
// the sections of a layer apart is faster than slicing its output, most of all in the backward pass.
func RoutedSection(x, weights, ids Value, experts int, rows Range) Value {
	return route("RoutedSection", ir.Routing{Experts: experts}, &rows, x, weights, ids)
}

// RoutedSum is RoutedMatMul summed over each token's k experts. It gives [tokens out], and never holds the terms.
func RoutedSum(x, weights, ids Value, experts int) Value {
	return route("RoutedSum", ir.Routing{Experts: experts, Sum: true}, nil, x, weights, ids)
}

func route(name string, r ir.Routing, rows *Range, x, weights, ids Value) Value {
	return derive(name, func(b *ir.Builder, args []*ir.Value) *ir.Value {
		stack := args[1].Shape
		if len(stack) != 2 || r.Experts <= 0 || stack[0].Size%r.Experts != 0 {
			b.Failf(name, "the weights %v are not a stack of %d matrices", stack, r.Experts)
		}
		r.Out = tensor.Wider(x.DType(), weights.DType())
		term := ir.RoutedTerm{Term: ir.Term{TransposeB: true, A: r.Out, B: r.Out}, Height: stack[0].Size / r.Experts}
		term.Rows.End = term.Height
		if rows != nil {
			term.Rows = ir.Span(*rows)
		}
		r.Terms = []ir.RoutedTerm{term}
		return b.Route(ir.RoutedProduct, r, args[0], args[1], args[2])
	}, x, weights, ids)
}
