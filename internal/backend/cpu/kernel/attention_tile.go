package kernel

import "math"

// attentionBlock is how many queries, and how many keys, make a tile.
const attentionBlock = 64

// attentionRoutines work on tiles whose rows are attentionBlock long, with a column for each
// query; the other slices hold one value for each query. Cols is positive, and the routines
// may go on to the end of its last vector.
type attentionRoutines struct {
	// scaleColumns multiplies each column by its factor.
	scaleColumns func(tile, factors []float32, rows, cols int)
	// dotColumns stores the dot product of each column of a with the same column of b.
	dotColumns func(dots, a, b []float32, rows, cols int)
	// softmaxStep extends a running softmax by some keys. It raises maxima, turns scores into
	// exp(score - maximum) and adds them to sums. What was summed before must shrink by decays.
	softmaxStep func(scores, maxima, sums, decays []float32, rows, cols int)
	// softmaxGrad turns scores into probabilities, and their gradients into scale times the scores'.
	softmaxGrad func(scores, grads, logSums, dots []float32, scale float32, rows, cols int)
	// dropScores applies dropout to a tile whose first key is at that position.
	dropScores func(tile []float32, keys []int32, position uint32, rate, scale float32, rows, cols int)
}

func scaleColumnsPlain(tile, factors []float32, rows, cols int) {
	for i := range rows {
		for j, factor := range factors[:cols] {
			tile[i*attentionBlock+j] *= factor
		}
	}
}

func dotColumnsPlain(dots, a, b []float32, rows, cols int) {
	clear(dots[:cols])
	for i := range rows {
		for j := range cols {
			dots[j] += a[i*attentionBlock+j] * b[i*attentionBlock+j]
		}
	}
}

// expNormal is e^x, or 0 where that would be subnormal and so slow down every later product.
func expNormal(x float32) float32 {
	if x < -87 {
		return 0
	}
	return float32(math.Exp(float64(x)))
}

func softmaxStepPlain(scores, maxima, sums, decays []float32, rows, cols int) {
	for j := range cols {
		maximum, sum := maxima[j], float32(0)
		for i := range rows {
			maximum = max(maximum, scores[i*attentionBlock+j])
		}
		for i := range rows {
			weight := expNormal(scores[i*attentionBlock+j] - maximum)
			scores[i*attentionBlock+j] = weight
			sum += weight
		}
		decays[j] = expNormal(maxima[j] - maximum)
		maxima[j], sums[j] = maximum, sum+sums[j]*decays[j]
	}
}

func softmaxGradPlain(scores, grads, logSums, dots []float32, scale float32, rows, cols int) {
	for i := range rows {
		for j := range cols {
			at := i*attentionBlock + j
			scores[at] = expNormal(scores[at] - logSums[j])
			grads[at] = (grads[at] - dots[j]) * scale * scores[at]
		}
	}
}

func dropScoresPlain(tile []float32, keys []int32, position uint32, rate, scale float32, rows, cols int) {
	for i := range rows {
		for j, key := range keys[:cols] {
			if at := i*attentionBlock + j; Uniform(Hash(uint32(key), position+uint32(i))) >= rate {
				tile[at] *= scale
			} else {
				tile[at] = 0
			}
		}
	}
}
