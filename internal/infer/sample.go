package infer

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
)

// A Sampler chooses tokens.
type Sampler struct {
	// Temperature divides the logits. At 0 the choice is greedy: the first of the likeliest tokens.
	Temperature float64
	// TopP, in (0, 1], keeps only the fewest likeliest tokens whose probabilities add up to that much.
	TopP   float64
	Random *rand.Rand

	candidates []candidate
}

type candidate struct {
	id     int32
	weight float64
}

// negligible is how far below the largest a logit may be and still be drawn. A million such would share 1e-11.
const negligible = -40

// Choose draws a token.
func (s *Sampler) Choose(logits []float32) (int32, error) {
	best, top := 0, logits[0]
	for id, logit := range logits {
		if logit <= top {
			continue
		}
		best, top = id, logit
		if math.IsNaN(float64(logit)) {
			break
		}
	}
	if !arith.IsFinite(float64(top)) {
		return 0, errors.New("the model's logits are not finite; if its training diverged, lower learning_rate")
	}
	if s.Temperature == 0 {
		return int32(best), nil
	}
	total := 0.0
	s.candidates = s.candidates[:0]
	for id, logit := range logits {
		if x := (float64(logit) - float64(top)) / s.Temperature; x > negligible {
			weight := math.Exp(x)
			s.candidates, total = append(s.candidates, candidate{int32(id), weight}), total+weight
		}
	}
	kept := s.candidates
	if s.TopP < 1 {
		kept, total = nucleus(kept, total, s.TopP)
	}
	left := s.Random.Float64() * total
	for _, c := range kept {
		left -= c.weight
		if left < 0 {
			return c.id, nil
		}
	}
	return int32(best), nil // what rounding left over
}

// nucleus returns the fewest candidates that have that share of the total weight, and their own total.
func nucleus(candidates []candidate, total, share float64) (kept []candidate, sum float64) {
	// Those under the floor cannot add up to what is left out, and are usually nearly all, so they are not sorted.
	floor := (1 - share) * total / float64(len(candidates)+1)
	kept = slices.DeleteFunc(candidates, func(c candidate) bool { return c.weight < floor })
	slices.SortFunc(kept, func(a, b candidate) int { return cmp.Or(cmp.Compare(b.weight, a.weight), int(a.id-b.id)) })
	for i, c := range kept {
		sum += c.weight
		if sum >= share*total {
			return kept[:i+1], sum
		}
	}
	return kept, sum
}
