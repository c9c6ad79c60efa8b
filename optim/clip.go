package optim

import (
	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// ClipGradNorm scales one or more gradients so that their joint 2-norm is at most limit,
// and returns the norm from before, as a float32 scalar. A limit of 0 or less only measures.
func ClipGradNorm(grads []graph.Value, limit float64) (clipped []graph.Value, norm graph.Value) {
	squares := graph.SumSquares(grads[0])
	for _, grad := range grads[1:] {
		squares = graph.Add(squares, graph.SumSquares(grad))
	}
	norm = graph.Sqrt(squares)
	if limit <= 0 {
		return grads, norm
	}
	g := norm.Graph()
	factor := graph.Minimum(graph.Div(g.Scalar(limit), graph.Add(norm, g.Scalar(1e-6))), g.Scalar(1))
	wide := make(foreach.List, len(grads)) // so that clipping does not round them again
	for i, grad := range grads {
		wide[i] = graph.Cast(grad, tensor.Float32)
	}
	return foreach.Mul(wide, factor), norm
}

// IsFinite returns 1 where x is neither infinite nor NaN, and 0 elsewhere. With StepIf it
// skips an update whose norm or loss has blown up.
func IsFinite(x graph.Value) graph.Value { return graph.Equal(graph.Sub(x, x), x.Graph().Scalar(0)) }
