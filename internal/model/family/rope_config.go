package family

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

// ropeConfig is what a rope depends on, besides its own fields.
type ropeConfig struct {
	headSize, context int
	original          int     // the model's own originalField, which goes before a scaling's; 0 for none
	theta, fraction   float64 // by default
	fallback          string  // the JSON of rope_parameters, for a config that has none
	adjacent          bool
	warms             bool               // whether the rope's fields also describe a temperature
	partial           bool               // whether partial_rotary_factor may be below 1
	scalings          map[string]scaling // by their rope_type
}

// read takes transformers 4's rope_theta and rope_scaling, or transformers 5's rope_parameters.
func (c ropeConfig) read(f *fields) *rope {
	c.original = f.integer(originalField, c.original, 2, maxPositions)
	parameters, scaling := f.object("rope_parameters"), f.object("rope_scaling")
	if parameters == nil && scaling == nil {
		parameters = c.defaults(f)
	}
	return c.reconcile(f, "rope_theta", c.theta, parameters, scaling)
}

// defaults returns the family's own rope_parameters, or nil.
func (c ropeConfig) defaults(f *fields) *fields {
	values, err := decodeObject([]byte(c.fallback))
	if err != nil {
		return nil
	}
	return newFields(f.reading, f.prefix+"rope_parameters.", values, nil)
}

// readByLayerType returns the settings of a family whose full and sliding layers each have a rope. Either may be nil.
func (c ropeConfig) readByLayerType(f *fields) (full, sliding *fields) {
	byType := cmp.Or(f.object("rope_parameters"), c.defaults(f))
	if byType == nil {
		return nil, nil
	}
	full, sliding = byType.object(fullAttention), byType.object(slidingAttention)
	if full == nil && sliding == nil {
		f.failf("rope_parameters", "must have an object for each of %s and %s in this architecture; nest its fields in those",
			fullAttention, slidingAttention)
	}
	byType.refuseTypos()
	return full, sliding
}

// readAlone returns the rope of settings, which may be nil, and which inherits nothing from the model's fields.
func (c ropeConfig) readAlone(f, settings *fields) *rope {
	return c.reconcile(newFields(f.reading, f.prefix, nil, nil), "rope_theta", c.theta, settings, nil)
}

// reconcile returns the one rope that a base in f and two objects, which may be nil, describe. Where the file says a
// thing twice, it follows transformers 5: an object goes before the base, and scaling before parameters. An override
// that such a rule would defeat is refused.
func (c ropeConfig) reconcile(f *fields, thetaField string, theta float64, parameters, scaling *fields) *rope {
	theta = f.positive(thetaField, theta)
	var found []*rope
	for _, settings := range []*fields{parameters, scaling} {
		if settings != nil {
			found = append(found, c.readObject(f, thetaField, theta, settings))
		}
	}
	if len(found) == 0 {
		return c.newRope(theta, c.readFraction(f, c.fraction, unscaled))
	}
	first, last := found[0], found[len(found)-1]
	switch {
	case slices.Equal(first.angles, last.angles) && first.gain == last.gain:
		return first
	case f.overridden("rope_scaling") || f.overridden("rope_parameters") || f.overridden(thetaField):
		f.conflictf("rope_scaling", "disagrees with rope_parameters; use only one of them in %s", overridesKey)
	default:
		f.noticef("rope_scaling", "disagrees with rope_parameters and goes before it, as in transformers 5, "+
			"so rope_theta is %v; if that is wrong, keep only one of the two", last.origin.Theta)
	}
	return last
}

// readObject returns the rope of settings, which takes from the model's fields what it does not say itself.
func (c ropeConfig) readObject(model *fields, thetaField string, theta float64, settings *fields) *rope {
	inherit := func(name, innerName string, outer, inner float64) float64 {
		if model.overrides[name] != nil && inner != outer {
			model.conflictf(name, "(%v) disagrees with %s%s (%v); set that one too in %s",
				outer, settings.prefix, innerName, inner, overridesKey)
		}
		return inner
	}
	for _, layerType := range []string{fullAttention, slidingAttention} {
		settings.refuse(layerType, "all layers of this architecture share one rope, so move its fields up a level")
	}
	kind := readRopeType(settings)
	fraction := c.readFraction(model, c.fraction, kind)
	r := c.newRope(inherit(thetaField, "rope_theta", theta, settings.positive("rope_theta", theta)),
		inherit(fractionField, fractionField, fraction, c.readFraction(settings, fraction, kind)))
	if c.scalings[kind] == nil {
		settings.failf(ropeTypeField(settings), "%s is not supported; the supported types are %s",
			show(kind), strings.Join(slices.Sorted(maps.Keys(c.scalings)), ", "))
		return r
	}
	c.scalings[kind](r, settings, c)
	if c.warms {
		r.temperature = &temperature{rate: settings.nonNegative("llama_4_scaling_beta", 0), period: c.readOriginal(settings)}
	}
	settings.allow("mrope_section mrope_interleaved") // on text, all three of M-RoPE's positions are the same
	settings.refuseTypos()
	return r
}

// readOriginal returns the length that the model was trained at before the scaling in f stretched it.
func (c ropeConfig) readOriginal(f *fields) int {
	own := f.size(originalField, c.context, maxPositions)
	if c.original == 0 {
		return own
	}
	if f.overrides[originalField] != nil && own != c.original {
		f.conflictf(originalField, "(%d) disagrees with the model's (%d); set both in %s", own, c.original, overridesKey)
	}
	return c.original
}

// fractionField gives the share of a head's elements that turn.
const fractionField = "partial_rotary_factor"

// readFraction returns the share for a rope of that kind. In a family that turns whole heads, transformers ignores the
// field if the rope is unscaled, and otherwise fails.
func (c ropeConfig) readFraction(f *fields, fallback float64, kind string) float64 {
	switch {
	case kind == proportional: // it has an angle for every pair, and reads the field itself
		return 1
	case c.partial:
		const expected = "a fraction that selects an even number of a head's dimensions"
		valid := func(x float64) bool { return 0 < x && x <= 1 && c.turning(x) > 0 && c.turning(x)%2 == 0 }
		if fraction := f.number(fractionField, fallback, expected, valid); valid(fraction) {
			return fraction
		}
		return 1
	case kind == unscaled && !f.overridden(fractionField):
		return 1
	}
	return f.number(fractionField, fallback, "1 in this architecture", func(x float64) bool { return x == 1 })
}

func (c ropeConfig) turning(fraction float64) int { return int(float64(c.headSize) * fraction) }

func (c ropeConfig) newRope(theta, fraction float64) *rope {
	size := c.turning(fraction)
	r := &rope{
		angles: make([]float32, size/2), gain: 1, sharpness: 1, adjacent: c.adjacent,
		origin: Rope{Theta: theta, Scaling: unscaled},
	}
	for i := range r.angles {
		exponent := float32(2*i) / float32(size)
		r.angles[i] = 1 / float32(math.Pow(float64(float32(theta)), float64(exponent)))
	}
	r.unscaled = slices.Clone(r.angles)
	return r
}

// ropeTypeField returns the name of the field that gives the kind of scaling. Early files call it "type".
func ropeTypeField(f *fields) string {
	if f.get("rope_type") == nil {
		return "type"
	}
	return "rope_type"
}

func readRopeType(f *fields) string {
	kind := f.text(ropeTypeField(f), unscaled)
	if early := f.get("type"); f.overrides["type"] != nil && early != kind {
		f.failf("type", "%s disagrees with rope_type %s; set that one instead", show(early), show(kind))
	}
	return kind
}
