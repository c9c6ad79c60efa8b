package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// rope is a rotary position embedding.
type rope struct {
	// angles are those by which each pair of a head's elements turns from one position to the next.
	angles []float32
	// gain multiplies the elements that turn. transformers calls it the attention factor.
	gain float64
	// limit is the length of the longest document for which the angles hold, or 0 for any.
	limit int

	unscaled []float32 // the angles before any scaling
	origin   Rope      // the settings that they came from
}

// A rotation is a rope at the positions of some tokens. The zero value turns nothing.
type rotation struct {
	cos, sin graph.Value
}

// at computes the angles in float32, as transformers does: at far positions their rounding is part of the model.
func (r *rope) at(positions graph.Value) rotation {
	angles := graph.Mul(column(positions), positions.Graph().Constant(tensor.FromFloat32s(r.angles, len(r.angles))))
	return rotation{scale(graph.Cos(angles), r.gain), scale(graph.Sin(angles), r.gain)}
}

// apply turns heads [tokens heads size]. If the angles are too few for a whole head, its end stays as it is.
func (r rotation) apply(heads graph.Value) graph.Value {
	if r == (rotation{}) {
		return heads
	}
	turning, size := 2*r.cos.Dim(1).Size(), heads.Dim(2).Size()
	if turning == size {
		return graph.RoPE(heads, r.cos, r.sin)
	}
	return graph.Concat(2, r.apply(graph.Slice(heads, 2, 0, turning)), graph.Slice(heads, 2, turning, size))
}
