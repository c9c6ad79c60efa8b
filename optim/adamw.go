package optim

import (
	"math"

	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// AdamW is Adam with decoupled weight decay. The usual settings are 0.9, 0.999 and 1e-8.
type AdamW struct {
	Beta1, Beta2, Epsilon float64
	// Maximize climbs the gradient.
	Maximize bool
}

func (AdamW) slots() []slot { return []slot{{"exp_avg", tensor.E4M3}, {"exp_avg_sq", tensor.UE5M3}} }

func (a AdamW) apply(u *update) {
	if !(a.Beta1 >= 0 && a.Beta1 < 1 && a.Beta2 >= 0 && a.Beta2 < 1 && a.Epsilon > 0) {
		u.g.Failf("AdamW", "betas %v and %v must be in [0, 1), and epsilon %v above 0", a.Beta1, a.Beta2, a.Epsilon)
	}
	grads := u.grads
	if a.Maximize {
		grads = foreach.Neg(grads)
	}
	mean := foreach.Lerp(u.state[0], grads, 1-a.Beta1)
	square := foreach.AddCMul(foreach.Mul(u.state[1], a.Beta2), grads, grads, 1-a.Beta2)

	// Multiplying by the reciprocal leaves the pass over the tensors with one division.
	unbias := graph.Div(u.g.Scalar(1), graph.Sqrt(biasCorrection(a.Beta2, u.step)))
	spread := foreach.Add(foreach.Mul(foreach.Sqrt(square), unbias), a.Epsilon)
	stride := graph.Neg(graph.Div(u.rate, biasCorrection(a.Beta1, u.step)))
	for i, decay := range u.decays {
		if decay != 0 {
			u.weights[i] = graph.Mul(u.weights[i], graph.Sub(u.g.Scalar(1), graph.Scale(u.rate, decay)))
		}
	}
	u.weights, u.state = foreach.AddCDiv(u.weights, mean, spread, stride), []foreach.List{mean, square}
}

// biasCorrection returns 1 - beta^step. Written that way it would lose three of float32's
// seven digits at beta 0.999, so it goes through tanh, which is accurate near 0.
func biasCorrection(beta float64, step graph.Value) graph.Value {
	t := graph.Tanh(graph.Scale(step, -math.Log(beta)/2))
	return graph.Div(graph.Scale(t, 2), graph.Add(step.Graph().Scalar(1), t))
}
