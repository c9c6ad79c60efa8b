package kernel

import (
	"math"
	"unsafe"
)

// negligibleLogit is how far below the shift a logit's probability is taken as zero. That is near 2^-64: far too
// small to matter, and large enough that the gradients made from the rest are not subnormal, which would be slow.
const negligibleLogit = -44

// lossRoutines work in place on a row of n logits.
type lossRoutines struct {
	// largestLogit returns the maximum, or -Inf if there is none. It may skip NaNs.
	largestLogit func(x *float32, n int) float32
	// expLogits sets x = exp(x - shift), or 0 where that is negligible, and returns the sum.
	expLogits func(x *float32, n int, shift float32) float32
	// scaleLogits multiplies x by factor.
	scaleLogits func(x *float32, n int, factor float32)
}

func largestLogitPlain(x *float32, n int) float32 {
	largest := float32(math.Inf(-1))
	for _, logit := range unsafe.Slice(x, n) {
		if logit > largest {
			largest = logit
		}
	}
	return largest
}

func expLogitsPlain(x *float32, n int, shift float32) float32 {
	var sum float64
	logits := unsafe.Slice(x, n)
	for i, logit := range logits {
		logits[i] = 0
		if logit-shift < negligibleLogit {
			continue
		}
		logits[i] = float32(math.Exp(float64(logit - shift)))
		sum += float64(logits[i])
	}
	return float32(sum)
}

func scaleLogitsPlain(x *float32, n int, factor float32) {
	logits := unsafe.Slice(x, n)
	for i := range logits {
		logits[i] *= factor
	}
}
