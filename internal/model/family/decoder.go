package family

import (
	"github.com/shoal/shoal/graph"
)

// A decoder is the part of a model between the token embedding and the head.
type decoder struct {
	enter  chain // makes the first layer's input of the embedded tokens
	layers []layer
	leave  mixer // makes the head's input of the last layer's output
}

// A layer takes the hidden states through its steps, most of which are branches.
type layer struct {
	rope        *rope        // nil if its mixers rotate nothing
	temperature *temperature // nil if its queries do not grow with their position
	steps       chain
}

// A mixer maps a value with a row for each token to another. It is a mechanism such as attention or an MLP, or a small
// step around one.
type mixer interface {
	Forward(p *pass, x graph.Value) graph.Value
}

// A pass is one run of tokens on its way through a decoder.
type pass struct {
	ids       graph.Value
	positions graph.Value // each token's index in its document
	forks     Forks       // the zero value unless documents share their starts

	cache        *Cache      // nil unless the tokens follow those of earlier passes
	pages, slots graph.Value // their places in it

	// The layer that the tokens have reached, its rope, the rotation by that, and the factors of its temperature.
	layer    int
	rope     *rope
	rotation rotation
	warmth   graph.Value

	// What earlier steps have left for later ones.
	routes      []Route
	attended    map[*attention]memory
	layerInputs graph.Value // [tokens layers×width]
}

// Forward runs the layers on embedded tokens, x [tokens width].
func (d *decoder) Forward(p *pass, x graph.Value) graph.Value {
	x = d.enter.Forward(p, x)
	p.attended = map[*attention]memory{}
	// Layers share their tables of positions, which are therefore made outside their blocks.
	rotations := map[*rope]rotation{nil: {}}
	warmths := map[*temperature]graph.Value{nil: {}}
	for i, l := range d.layers {
		if _, made := rotations[l.rope]; !made {
			rotations[l.rope] = l.rope.at(p.positions)
		}
		if _, made := warmths[l.temperature]; !made {
			warmths[l.temperature] = l.temperature.at(p.positions)
		}
		p.layer, p.rope = i, l.rope
		p.rotation, p.warmth = rotations[l.rope], warmths[l.temperature]
		x.Graph().Block(func() { x = l.steps.Forward(p, x) })
	}
	return d.leave.Forward(p, x)
}
