package family

import (
	"maps"
	"math"
	"slices"
	"strings"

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

// ropeConfig is what a rope depends on, besides its own fields.
type ropeConfig struct {
	headSize, context int
	partial           bool               // whether partial_rotary_factor may be below 1
	scalings          map[string]scaling // by their rope_type
}

// read takes transformers 4's rope_theta and rope_scaling, or transformers 5's rope_parameters.
func (c ropeConfig) read(f *fields) *rope {
	return c.reconcile(f, "rope_theta", 10000, f.object("rope_parameters"), f.object("rope_scaling"))
}

// reconcile returns the one rope that a base in f and two objects, which may be nil, describe. transformers 4 and 5
// settle a disagreement between those in different ways, so it is refused.
func (c ropeConfig) reconcile(f *fields, thetaField string, theta float64, parameters, scaling *fields) *rope {
	f.refuse("rope_interleaved", "use a model whose weights were converted for transformers")
	theta = f.positive(thetaField, theta)
	fraction := c.readFraction(f, 1)
	var found []*rope
	for _, settings := range []*fields{parameters, scaling} {
		if settings == nil {
			continue
		}
		inherit := func(name, innerName string, outer, inner float64) float64 {
			if f.get(name) != nil && inner != outer {
				f.failf(name, "(%v) disagrees with %s%s (%v); set that one too in %s",
					outer, settings.prefix, innerName, inner, overridesKey)
			}
			return inner
		}
		own := inherit(thetaField, "rope_theta", theta, settings.positive("rope_theta", theta))
		r := c.newRope(own, inherit(fractionField, fractionField, fraction, c.readFraction(settings, fraction)))
		c.readScaling(settings)(r, settings, c.context)
		settings.refuseUnread()
		found = append(found, r)
	}
	if len(found) == 0 {
		return c.newRope(theta, fraction)
	}
	if a, b := found[0], found[len(found)-1]; !slices.Equal(a.angles, b.angles) || a.gain != b.gain {
		f.failf("rope_scaling", "disagrees with rope_parameters; use only one of them in %s", overridesKey)
	}
	return found[0]
}

// fractionField gives the share of a head's elements that turn.
const fractionField = "partial_rotary_factor"

func (c ropeConfig) readFraction(f *fields, fallback float64) float64 {
	if !c.partial {
		return f.number(fractionField, fallback, "1 in this architecture", func(x float64) bool { return x == 1 })
	}
	return f.number(fractionField, fallback, "a fraction that selects an even number of a head's dimensions",
		func(x float64) bool { return 0 < x && x <= 1 && c.turning(x) > 0 && c.turning(x)%2 == 0 })
}

func (c ropeConfig) turning(fraction float64) int { return int(float64(c.headSize) * fraction) }

func (c ropeConfig) newRope(theta, fraction float64) *rope {
	size := c.turning(fraction)
	r := &rope{angles: make([]float32, size/2), gain: 1, origin: Rope{Theta: theta, Scaling: "default"}}
	for i := range r.angles {
		exponent := float32(2*i) / float32(size)
		r.angles[i] = 1 / float32(math.Pow(float64(float32(theta)), float64(exponent)))
	}
	r.unscaled = slices.Clone(r.angles)
	return r
}

func (c ropeConfig) readScaling(f *fields) scaling {
	field := "rope_type"
	if f.get(field) == nil {
		field = "type" // its name in early files
	}
	kind := f.text(field, "default")
	if early := f.text("type", kind); early != kind {
		f.failf("type", "%s disagrees with rope_type %s; set it to null in %s", show(early), show(kind), overridesKey)
	}
	if c.scalings[kind] == nil {
		supported := strings.Join(slices.Sorted(maps.Keys(c.scalings)), ", ")
		f.failf(field, "%s is not supported; the supported types are %s", show(kind), supported)
		return leaveUnscaled
	}
	return c.scalings[kind]
}
