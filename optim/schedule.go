package optim

import "math"

// Schedule gives the share of the peak learning rate that an update uses. Updates count
// from 0, so as in transformers the first one of a warm-up has rate 0.
type Schedule func(update int) float64

// Constant rises over warmup updates, of which there may be none, and then stays at 1.
func Constant(warmup int) Schedule {
	return decaying(warmup, warmup, func(float64) float64 { return 1 })
}

// Linear rises over warmup updates and falls in a line to 0 at total.
func Linear(warmup, total int) Schedule {
	return decaying(warmup, total, func(progress float64) float64 { return 1 - progress })
}

// Cosine rises over warmup updates and falls along half a cosine to floor at total.
func Cosine(warmup, total int, floor float64) Schedule {
	return decaying(warmup, total, func(progress float64) float64 {
		return floor + (1-floor)*(1+math.Cos(math.Pi*progress))/2
	})
}

func decaying(warmup, total int, curve func(progress float64) float64) Schedule {
	return func(update int) float64 {
		if update < warmup {
			return float64(update) / float64(warmup)
		}
		return curve(min(1, float64(update-warmup)/float64(max(1, total-warmup))))
	}
}
