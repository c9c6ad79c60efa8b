package family

import "math"

// A scaling stretches r for longer documents, as the fields of its rope_type say.
type scaling func(r *rope, f *fields, c ropeConfig)

// originalField is the length that a model was trained at before it was stretched.
const originalField = "original_max_position_embeddings"

// unscaled is the rope_type that changes nothing.
const unscaled = "default"

func usualScalings() map[string]scaling {
	return map[string]scaling{
		unscaled: leaveUnscaled, "linear": scaleLinearly, "llama3": scaleAsLlama3, "yarn": scaleAsYaRN,
	}
}

func leaveUnscaled(_ *rope, f *fields, _ ropeConfig) {
	f.allow("factor low_freq_factor high_freq_factor", originalField)
}

func scaleLinearly(r *rope, f *fields, _ ropeConfig) {
	r.origin.Scaling = "linear"
	r.slow(required(f, "factor"), func(int) float64 { return 0 })
}

// proportional is the rope_type that has angles for a whole head, and stops the slowest of them.
const proportional = "proportional"

func scaleProportionally(r *rope, f *fields, c ropeConfig) {
	share := f.number(fractionField, 1, "a number from 0 to 1", func(x float64) bool { return 0 <= x && x <= 1 })
	r.origin.Scaling = proportional
	r.slow(f.positive("factor", 1), func(int) float64 { return 0 })
	clear(r.angles[c.turning(share)/2:])
}

// scaleAsLlama3 slows the pairs that turn few times in the original context, keeps those that turn many times, and
// blends the two in between.
func scaleAsLlama3(r *rope, f *fields, c ropeConfig) {
	factor, few, many := required(f, "factor"), required(f, "low_freq_factor"), required(f, "high_freq_factor")
	if many < few {
		f.conflictf("high_freq_factor", "(%v) must be at least low_freq_factor (%v)", many, few)
	}
	original := float64(c.readOriginal(f))
	r.origin.Scaling, r.origin.Original = "llama3", int(original)
	r.slow(factor, func(pair int) float64 {
		turns := original * float64(r.angles[pair]) / (2 * math.Pi)
		return (turns - few) / max(many-few, math.SmallestNonzeroFloat32) // Llama 4 makes them equal, for a step
	})
}

// scaleAsYaRN does as Llama 3 does, but blends by a pair's index instead of its turns, and sharpens attention.
func scaleAsYaRN(r *rope, f *fields, c ropeConfig) {
	theta := r.origin.Theta
	if theta <= 1 {
		f.conflictf("rope_theta", "(%v) must be above 1 for yarn", theta)
	}
	few, many := f.positive("beta_slow", 1), f.positive("beta_fast", 32)
	if many < few {
		f.conflictf("beta_fast", "(%v) must be at least beta_slow (%v)", many, few)
	}
	original, pairs := float64(c.readOriginal(f)), float64(len(r.angles))
	factor := float64(c.context) / original
	if f.get("factor") != nil || !f.has("factor") { // only an explicit null asks for that ratio
		factor = required(f, "factor")
	}
	pairThatTurns := func(turns float64) float64 {
		return pairs * math.Log(original/(2*math.Pi*turns)) / math.Log(theta)
	}
	first, last := pairThatTurns(many), pairThatTurns(few)
	if f.flag("truncate", true) {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, 2*pairs-1)
	if first == last {
		last += 0.001 // a step
	}
	r.slow(factor, func(pair int) float64 { return (last - float64(pair)) / (last - first) })

	gain := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }
	r.gain = gain(1)
	over, under := f.nonNegative("mscale", 0), f.nonNegative("mscale_all_dim", 0)
	if over != 0 && under != 0 {
		r.gain = gain(over) / gain(under)
	}
	r.sharpness = gain(under) * gain(under)
	r.gain = f.positive("attention_factor", r.gain)
	r.origin.Scaling, r.origin.Original = "yarn", int(original)
}

// scaleAsLongRope has a factor for each pair. Past the original length transformers changes to
// other factors, for every token of the batch. That would make a row's loss depend on its neighbours, so here the
// original length is a limit.
func scaleAsLongRope(r *rope, f *fields, c ropeConfig) {
	original := c.readOriginal(f)
	factors := f.list("short_factor")
	if len(factors) != len(r.angles) {
		f.conflictf("short_factor", "must list %d numbers, not %d", len(r.angles), len(factors))
		return
	}
	for pair, item := range factors {
		factor, ok := asFloat(item)
		if !ok || !isPositive(factor) {
			f.failf("short_factor", "must list numbers above 0, not %s", show(item))
		}
		r.angles[pair] = float32(float64(r.angles[pair]) / factor)
	}
	stretch := max(1, f.positive("factor", float64(c.context)/float64(original)))
	r.gain = f.positive("attention_factor", math.Sqrt(1+math.Log(stretch)/math.Log(float64(original))))
	r.limit, r.origin.Scaling, r.origin.Original = original, "longrope", original
	r.origin.LongSlowdowns = longFactors(f, r.describe().Slowdowns)
}

// longFactors returns the factors for past the original length. Training never uses them, so where they are of no use
// the short ones stay.
func longFactors(f *fields, factors []float32) []float32 {
	items, _ := f.get("long_factor").([]any)
	for pair, item := range items[:min(len(items), len(factors))] {
		if factor, ok := asFloat(item); ok && isPositive(factor) {
			factors[pair] = float32(factor)
		}
	}
	return factors
}

// slow divides each angle by factor, but for the share of it that is kept, which counts as no less than 0 and no more
// than 1.
func (r *rope) slow(factor float64, kept func(pair int) float64) {
	r.origin.Factor = factor
	for pair, angle := range r.angles {
		share := min(1, max(0, kept(pair)))
		r.angles[pair] = float32(float64(angle) * (share + (1-share)/factor))
	}
}

func required(f *fields, name string) float64 {
	if f.get(name) == nil {
		f.failf(name, "is missing; this rope_type needs it")
	}
	return f.positive(name, 1)
}
