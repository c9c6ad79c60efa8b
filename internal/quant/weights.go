package quant

import "math"

// nf4Levels are QLoRA's quantiles of the normal distribution.
var nf4Levels = [16]float32{
	-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
	-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0,
	0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
	0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
}

// nf4Midpoints holds, for each level but the first, where its share of the line begins.
var nf4Midpoints = func() (midpoints [16]float64) {
	for i := 1; i < len(midpoints); i++ {
		midpoints[i] = (float64(nf4Levels[i-1]) + float64(nf4Levels[i])) / 2
	}
	return midpoints
}()

// NF4Levels returns what each NF4 code stands for, before scaling.
func NF4Levels() [16]float32 { return nf4Levels }

// reciprocal returns what to multiply a block by, or false if its scale is zero or not finite,
// and so says everything. A float32 could not hold the reciprocal of a tiny scale.
func reciprocal(scale float32) (float64, bool) {
	return 1 / float64(scale), scale > 0 && scale <= math.MaxFloat32
}

func encodeNF4(codes []byte, values []float32, largest float32) (scale float32) {
	factor, ok := reciprocal(largest)
	if !ok {
		const zeros = 0x77
		for i := range codes {
			codes[i] = zeros
		}
		return largest
	}
	for i := range codes {
		var second float32
		if 2*i+1 < len(values) {
			second = values[2*i+1]
		}
		codes[i] = nearestNF4(float64(float64(values[2*i])*factor))<<4 | nearestNF4(float64(float64(second)*factor))
	}
	return largest
}

// nearestNF4 is a binary search on sign bits, because branches on weights cannot be predicted.
func nearestNF4(x float64) byte {
	code := math.Float64bits(nf4Midpoints[8]-x) >> 63 << 3
	code |= math.Float64bits(nf4Midpoints[code|4]-x) >> 63 << 2
	code |= math.Float64bits(nf4Midpoints[code|2]-x) >> 63 << 1
	return byte(code | math.Float64bits(nf4Midpoints[code|1]-x)>>63)
}

func decodeNF4(values []float32, codes []byte, scale float32) {
	for i := range values {
		values[i] = nf4Levels[codes[i/2]>>(^i&1*4)&15] * scale
	}
}

// maxInt8Scale is the largest float32 that is still finite when multiplied by 127.
const maxInt8Scale = 0x1.020406p121

func encodeInt8(codes []byte, values []float32, largest float32) (scale float32) {
	scale = largest / math.MaxInt8
	if largest == math.MaxFloat32 {
		scale = maxInt8Scale
	}
	factor, ok := reciprocal(scale)
	if !ok {
		clear(codes)
		return scale
	}
	for i, x := range values {
		// Only a subnormal scale is coarse enough to need the limits.
		codes[i] = byte(max(-math.MaxInt8, min(int(math.RoundToEven(float64(x)*factor)), math.MaxInt8)))
	}
	return scale
}

func decodeInt8(values []float32, codes []byte, scale float32) {
	for i, code := range codes {
		values[i] = float32(int8(code)) * scale
	}
}
