package family

import (
	"cmp"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// A decoder is the part of a model between the token embedding and the head.
type decoder struct {
	inputScale float64 // 0 for none
	// positions is nil unless they are learnt. dropout then follows their addition.
	positions *nn.Embedding
	dropout   *nn.Dropout
	layers    []layer
	norm      *nn.Norm
}

// A layer adds each of its branches in turn to the hidden states.
type layer struct {
	rope     *rope // nil if its mixers rotate nothing
	branches []branch
}

// A branch is a mixer with what surrounds it.
type branch struct {
	before  *nn.Norm
	mixer   mixer
	after   *nn.Norm // may be nil
	dropout *nn.Dropout
}

// A mixer is a mechanism such as attention or an MLP. It maps x [tokens width] to a value of the same shape.
type mixer interface {
	Forward(p *pass, x graph.Value) graph.Value
}

// A pass is one run of tokens on its way through a decoder.
type pass struct {
	positions graph.Value // each token's index in its document
	cache     *Cache      // nil unless the tokens follow those of earlier passes
	// The layer that the tokens have reached, and the rotation by its rope.
	layer    int
	rotation rotation
}

// Forward runs the layers on embedded tokens, x [tokens width]. cache may be nil.
func (d *decoder) Forward(x, positions graph.Value, cache *Cache) graph.Value {
	x = scale(x, cmp.Or(d.inputScale, 1))
	if d.positions != nil {
		x = d.dropout.Forward(graph.Add(x, d.positions.Forward(positions)))
	}
	// Layers with the same rope share one table of angles, which is therefore made outside their blocks.
	rotations := map[*rope]rotation{nil: {}}
	for i, l := range d.layers {
		if _, made := rotations[l.rope]; !made {
			rotations[l.rope] = l.rope.at(positions)
		}
		p := &pass{positions: positions, cache: cache, layer: i, rotation: rotations[l.rope]}
		x.Graph().Block(func() {
			for _, b := range l.branches {
				mixed := b.mixer.Forward(p, b.before.Forward(x))
				x = graph.Add(x, b.dropout.Forward(normalize(b.after, mixed)))
			}
		})
	}
	return d.norm.Forward(x)
}

// normalize applies a norm, if there is one.
func normalize(norm *nn.Norm, x graph.Value) graph.Value {
	if norm == nil {
		return x
	}
	return norm.Forward(x)
}
