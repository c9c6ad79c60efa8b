package models

import (
	"math"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// rope holds the angle by which each pair of a head's elements turns from one position to the next.
type rope []float32

// rotation is what the attention layers need to know of each token's position.
type rotation struct {
	positions, cos, sin graph.Value
}

// at computes the angles in float32, as transformers does: at far positions their rounding is part of the model.
func (r rope) at(positions graph.Value) rotation {
	angles := graph.Mul(column(positions), positions.Graph().Constant(tensor.FromFloat32s(r, len(r))))
	return rotation{positions, graph.Cos(angles), graph.Sin(angles)}
}

func (r rotation) apply(heads graph.Value) graph.Value { return graph.RoPE(heads, r.cos, r.sin) }

// readRope takes transformers 4's rope_theta and rope_scaling, or transformers 5's rope_parameters. The two versions
// settle a disagreement between those in different ways, so it is refused.
func readRope(f *fields, headSize, context int) rope {
	checkWholeHeadTurns(f)
	f.refuse("rope_interleaved", "use a model whose weights were converted for transformers")
	theta := f.positive("rope_theta", 10000)
	var found []rope
	for _, name := range []string{"rope_parameters", "rope_scaling"} {
		if settings := f.object(name); settings != nil {
			own := settings.positive("rope_theta", theta)
			if f.get("rope_theta") != nil && own != theta {
				f.failf("rope_theta", "(%v) disagrees with %s.rope_theta (%v); set that one too in %s",
					theta, name, own, overridesKey)
			}
			found = append(found, newRope(own, headSize).scaled(settings, context))
		}
	}
	if len(found) == 0 {
		return newRope(theta, headSize)
	}
	if !slices.Equal(found[0], found[len(found)-1]) {
		f.failf("rope_scaling", "disagrees with rope_parameters; use only one of them in %s", overridesKey)
	}
	return found[0]
}

func checkWholeHeadTurns(f *fields) {
	f.number("partial_rotary_factor", 1, "1 in this architecture", func(x float64) bool { return x == 1 })
}

func newRope(theta float64, headSize int) rope {
	r := make(rope, headSize/2)
	for i := range r {
		exponent := float32(2*i) / float32(headSize)
		r[i] = 1 / float32(math.Pow(float64(float32(theta)), float64(exponent)))
	}
	return r
}

// scaled stretches r for longer documents, in place, as the settings say.
func (r rope) scaled(f *fields, context int) rope {
	checkWholeHeadTurns(f)
	field := "rope_type"
	if f.get(field) == nil {
		field = "type" // its name in early files
	}
	kind := f.text(field, "default")
	if early := f.text("type", kind); early != kind {
		f.failf("type", "%s disagrees with rope_type %s; set it to null in %s", show(early), show(kind), overridesKey)
	}
	switch kind {
	case "default":
		f.ignore("factor low_freq_factor high_freq_factor original_max_position_embeddings")
	case "llama3":
		r.scaleAsLlama3(f, context)
	default:
		f.failf(field, "%s is not supported; the supported types are default and llama3", show(kind))
	}
	f.refuseUnread()
	return r
}

// scaleAsLlama3 slows the pairs that turn few times in the original context, keeps those that turn many times, and
// blends the two in between.
func (r rope) scaleAsLlama3(f *fields, context int) {
	required := func(name string) float64 {
		if f.get(name) == nil {
			f.failf(name, "is missing; the llama3 type needs it")
		}
		return f.positive(name, 1)
	}
	factor, few, many := required("factor"), required("low_freq_factor"), required("high_freq_factor")
	if many <= few {
		f.failf("high_freq_factor", "(%v) must be above low_freq_factor (%v)", many, few)
	}
	context = f.size("original_max_position_embeddings", context, maxPositions)
	for i, angle := range r {
		turns := float64(context) * float64(angle) / (2 * math.Pi)
		kept := min(1, max(0, (turns-few)/(many-few)))
		r[i] = float32(float64(angle) * (kept + (1-kept)/factor))
	}
}
