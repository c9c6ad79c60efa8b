package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// decoder is the body of Llama and its descendants.
type decoder struct {
	inputScale float64
	layers     []decoderLayer
	norm       *nn.Norm
}

// Forward runs the layers. Those with the same rope share one table of angles.
func (d *decoder) Forward(x, positions graph.Value, attend attention) graph.Value {
	x = scale(x, d.inputScale)
	rotations := map[*rope]rotation{}
	for _, layer := range d.layers {
		rope := layer.attention.rope
		if _, made := rotations[rope]; !made {
			rotations[rope] = rope.at(positions)
		}
		x.Graph().Block(func() { x = layer.Forward(x, rotations[rope], attend) })
	}
	return d.norm.Forward(x)
}

type decoderLayer struct {
	attention     rotaryAttention
	mlp           gatedMLP
	first, second residual
}

// Forward adds attention and then the MLP to x [tokens width].
func (l *decoderLayer) Forward(x graph.Value, r rotation, attend attention) graph.Value {
	x = l.first.add(x, func(x graph.Value) graph.Value { return l.attention.Forward(x, r, attend) })
	return l.second.add(x, l.mlp.Forward)
}

// residual is what surrounds attention or an MLP.
type residual struct {
	before, after *nn.Norm // after may be nil
	dropout       *nn.Dropout
}

func (r residual) add(x graph.Value, branch func(graph.Value) graph.Value) graph.Value {
	return graph.Add(x, r.dropout.Forward(normalize(r.after, branch(r.before.Forward(x)))))
}

// normalize applies a norm, if there is one.
func normalize(norm *nn.Norm, x graph.Value) graph.Value {
	if norm == nil {
		return x
	}
	return norm.Forward(x)
}

// projections are layers that read the same input.
type projections []*nn.Linear

// Forward returns the sections of every layer's output, in order.
func (p projections) Forward(x graph.Value) (outputs []graph.Value) {
	for _, layer := range p {
		outputs = append(outputs, layer.ForwardSections(x)...)
	}
	return outputs
}

type rotaryAttention struct {
	qkv              projections
	out              *nn.Linear
	qNorm, kNorm     *nn.Norm // may be nil
	dropout          *nn.Dropout
	rope             *rope
	headSize, window int
	scale, softCap   float64
}

// Forward mixes each row of x [tokens width] with the earlier rows of its document.
func (a *rotaryAttention) Forward(x graph.Value, r rotation, attend attention) graph.Value {
	qkv := a.qkv.Forward(x)
	q := r.apply(normalize(a.qNorm, splitHeads(qkv[0], a.headSize)))
	k := r.apply(normalize(a.kNorm, splitHeads(qkv[1], a.headSize)))
	v := splitHeads(qkv[2], a.headSize)
	options := a.dropout.InAttention(x.Graph())
	options.Scale, options.Window, options.SoftCap = a.scale, a.window, a.softCap
	return a.out.Forward(joinHeads(attend(q, k, v, r.positions, options)))
}

type gatedMLP struct {
	gateUp     projections
	down       *nn.Linear
	activation activation
}

// Forward maps each row of x [tokens width] on its own.
func (m *gatedMLP) Forward(x graph.Value) graph.Value {
	gateUp := m.gateUp.Forward(x)
	return m.down.Forward(graph.Mul(m.activation.apply(gateUp[0]), gateUp[1]))
}
