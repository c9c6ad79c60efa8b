package family

import (
	"math/bits"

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
	// adjacent pairs each element with its neighbour, and not with the one half a head away.
	adjacent bool
	// sharpness is what latent attention multiplies its scores by, beside the gain.
	sharpness   float64
	temperature *temperature // of the layers that use the rope; may be nil

	unscaled []float32 // the angles before any scaling
	origin   Rope      // the settings that they came from
}

// A rotation is a rope at the positions of some tokens. The zero value turns nothing.
type rotation struct {
	cos, sin graph.Value
	adjacent bool
}

// at computes the angles in float32, as transformers does: at far positions their rounding is part of the model.
func (r *rope) at(positions graph.Value) rotation {
	angles := graph.Mul(column(positions), positions.Graph().Constant(tensor.FromFloat32s(r.angles, len(r.angles))))
	return rotation{scale(graph.Cos(angles), r.gain), scale(graph.Sin(angles), r.gain), r.adjacent}
}

// apply turns heads [tokens heads size]. If the angles are too few for a whole head, its end stays as it is.
func (r rotation) apply(heads graph.Value) graph.Value { return r.applyFrom(heads, 0) }

// applyFrom leaves the start of each head as it is too.
func (r rotation) applyFrom(heads graph.Value, offset int) graph.Value {
	if r == (rotation{}) {
		return heads
	}
	return graph.Rotate(heads, r.cos, r.sin, graph.RotateOptions{Adjacent: r.adjacent, Offset: offset})
}

// temperature multiplies a query by 1 + rate × ln(1 + ⌊(position + offset) / period⌋), so that attention stays sharp in a long
// document.
type temperature struct {
	rate           float64
	period, offset int
}

// at returns the float32 factors, [tokens 1].
func (t *temperature) at(positions graph.Value) graph.Value {
	// The quotient is found bit by bit, since graphs have no rounding to a whole number.
	rest, periods := shift(column(positions), float64(t.offset)), positions.Graph().Scalar(1)
	for bit := 1 << bits.Len(uint(maxPositions/t.period)) / 2; bit > 0; bit /= 2 {
		fits := graph.Less(rest.Graph().Scalar(float64(bit*t.period-1)), rest)
		rest = graph.Sub(rest, scale(fits, float64(bit*t.period)))
		periods = graph.Add(periods, scale(fits, float64(bit)))
	}
	return shift(scale(graph.Log(periods), t.rate), 1)
}
