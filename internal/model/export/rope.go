package export

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/model/family"
)

func setRope(a *architecture) error {
	r := a.Rope
	switch {
	case r == nil:
		return nil
	case !slices.Contains(a.scalings, r.Scaling):
		return fmt.Errorf("its %s has no rope_type %s", a.name, r.Scaling)
	case a.LocalRope != nil && a.LocalRope.Scaling != "default":
		return errors.New("it cannot apply a rope_type other than default to the layers with a sliding window")
	case a.LocalRope != nil:
		a.set("rope.freq_base_swa", a.LocalRope.Theta)
		a.set("rope.local.freq_base", a.LocalRope.Theta) // Ollama's name for it
	}
	a.set("rope.freq_base", r.Theta)
	a.set("rope.dimension_count", 2*len(r.Slowdowns))
	if a.adjacent && !a.AdjacentPairs {
		a.pairNeighbours()
	}
	switch r.Scaling {
	case "linear", "yarn":
		a.set("rope.scaling.type", r.Scaling)
		a.set("rope.scaling.factor", r.Factor)
	case "llama3":
		a.addVector("rope_freqs.weight", r.Slowdowns)
	case "longrope":
		a.set("rope.scaling.attn_factor", r.Gain)
		a.set("rope.scaling.original_context_length", r.Original)
		a.addVector("rope_factors_short.weight", r.Slowdowns)
		a.addVector("rope_factors_long.weight", r.LongSlowdowns)
	}
	if r.Scaling == "yarn" {
		return a.setYaRN()
	}
	return nil
}

// pairNeighbours moves the two elements of each rotating pair, which are half the rotated part apart, next to each other.
// That part is the end of a head.
func (a *architecture) pairNeighbours() {
	rotated := 2 * len(a.Rope.Slowdowns)
	for _, c := range a.ofKind("attn_q", "attn_k", "attn_q_b", "attn_kv_a_mqa") {
		size := a.HeadSize
		if c.kind == "attn_kv_a_mqa" {
			size = c.shape[0]
		}
		c.reorder(func(row int) int {
			within := row%size - (size - rotated)
			if within < 0 {
				return row
			}
			return row - within + within%2*rotated/2 + within/2
		})
	}
}

func (a *architecture) setYaRN() error {
	r := a.Rope
	switch {
	case blendsAsUsual(r, true):
	case blendsAsUsual(r, false) && a.name == "gpt-oss":
		a.model.Warning("llama.cpp ignores yarn's truncate: false, as it does in OpenAI's own gpt-oss, so its rope differs a little")
	default:
		return errors.New("of yarn's settings, a GGUF cannot hold beta_fast, beta_slow or truncate")
	}
	a.set("rope.scaling.original_context_length", r.Original)
	if factor := r.Gain / usualGain(r); math.Abs(factor-1) > 1e-9 {
		a.set("rope.scaling.attn_factor", factor)
	}
	return nil
}

// usualGain is what llama.cpp multiplies the rotated elements by under yarn.
func usualGain(r *family.Rope) float64 { return 1 + 0.1*math.Log(max(r.Factor, 1)) }

// blendsAsUsual reports whether yarn slows the pairs as it does with its default betas.
func blendsAsUsual(r *family.Rope, truncate bool) bool {
	pairs := float64(len(r.Slowdowns))
	pairThatTurns := func(turns float64) float64 {
		return pairs * math.Log(float64(r.Original)/(2*math.Pi*turns)) / math.Log(r.Theta)
	}
	first, last := pairThatTurns(32), pairThatTurns(1)
	if truncate {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, 2*pairs-1)
	for pair, slowdown := range r.Slowdowns {
		slowed := min(max((float64(pair)-first)/max(last-first, 0.001), 0), 1)
		if math.Abs(float64(slowdown)*(1-slowed+slowed/r.Factor)-1) > 1e-4 {
			return false
		}
	}
	return true
}

// checkUnrotated is for the architectures in which every fourth layer has no rope.
func checkUnrotated(a *architecture) error {
	unrotated := marked(a.Layers, func(layer int) bool { return slices.Contains(a.Unrotated, layer) })
	if !slices.Equal(unrotated, everyNth(4, a.Layers)) {
		return fmt.Errorf("its %s leaves the rope out of every fourth layer, and no_rope_layers has another pattern", a.name)
	}
	return nil
}
