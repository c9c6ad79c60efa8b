package optim

import (
	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// SGD is gradient descent, with weight decay added to the gradient.
type SGD struct {
	Momentum, Dampening float64
	// Nesterov needs a Momentum and no Dampening.
	Nesterov bool
	// Maximize climbs the gradient.
	Maximize bool
}

func (s SGD) slots() []slot {
	if s.Momentum == 0 {
		return nil
	}
	return []slot{{"momentum_buffer", tensor.E4M3}}
}

func (s SGD) apply(u *update) {
	if !(s.Momentum >= 0) || s.Nesterov && (s.Momentum == 0 || s.Dampening != 0) {
		u.g.Failf("SGD", "momentum must not be negative, and Nesterov needs momentum and no dampening")
	}
	direction := u.grads
	if s.Maximize {
		direction = foreach.Neg(direction)
	}
	for i, decay := range u.decays {
		if decay != 0 {
			direction[i] = graph.Add(direction[i], graph.Scale(u.weights[i], decay))
		}
	}
	if s.Momentum != 0 {
		// The first gradient enters the buffer undamped.
		one := u.g.Scalar(1)
		share := graph.Select(graph.Equal(u.step, one), one, u.g.Scalar(1-s.Dampening))
		u.state[0] = foreach.Add(foreach.Mul(u.state[0], s.Momentum), foreach.Mul(direction, share))
		if s.Nesterov {
			direction = foreach.Add(direction, foreach.Mul(u.state[0], s.Momentum))
		} else {
			direction = u.state[0]
		}
	}
	u.weights = foreach.Sub(u.weights, foreach.Mul(direction, u.rate))
}
