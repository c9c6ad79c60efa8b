package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// mlp maps each token on its own.
type mlp struct {
	up         projections // one output, or a gate and then what it multiplies
	down       *nn.Linear
	activation activation
}

// Forward implements mixer.
func (m *mlp) Forward(_ *pass, x graph.Value) graph.Value {
	up := m.up.Forward(x)
	inner := m.activation.apply(up[0])
	if len(up) > 1 {
		inner = graph.Mul(inner, up[1])
	}
	return m.down.Forward(inner)
}

// projections are linear layers that read the same input.
type projections []*nn.Linear

// Forward returns the sections of every layer's output, in order.
func (p projections) Forward(x graph.Value) (outputs []graph.Value) {
	for _, linear := range p {
		outputs = append(outputs, linear.ForwardSections(x)...)
	}
	return outputs
}

// mlp builds an MLP of that inner size.
func (b layerBuilder) mlp(name string, inner int) *mlp {
	b = b.in(name)
	names := []string{"gate_proj", "up_proj"}
	if b.ungated {
		names = names[1:]
	}
	return &mlp{
		up:         b.projections("gate_up_proj", names, []int{inner, inner}, b.mlpBias),
		down:       b.rowwise("down_proj", inner, b.width, b.mlpBias),
		activation: b.activation,
	}
}
