package quant

import "math"

// nf4Levels are QLoRA's quantiles of the normal distribution.
var nf4Levels = [16]float32{
	-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
	-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0,
	0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
	0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
}

// nf4Cell is a stretch of [-1, 1] so short that only two levels are nearest to any of it.
type nf4Cell struct {
	code     byte    // of the lower level
	midpoint float64 // above which the next level is nearer
}

const nf4CellsPerUnit = 16

// nf4Cells cover [-1, 1] in order. They replace a search, whose branches could not be predicted.
var nf4Cells = func() (cells [2*nf4CellsPerUnit + 1]nf4Cell) {
	const lastButOne = 14
	midpoint := func(code byte) float64 { return (float64(nf4Levels[code]) + float64(nf4Levels[code+1])) / 2 }
	var code byte
	for i := range cells {
		if code < lastButOne && midpoint(code) < float64(i)/nf4CellsPerUnit-1 {
			code++
		}
		cells[i] = nf4Cell{code, midpoint(code)}
	}
	return cells
}()

// NF4Shares returns the multiples of a block's largest magnitude that are tried as its scale.
func NF4Shares() [6]float32 { return [...]float32{1, -1, 0.93, -0.93, 1.07, -1.07} }

func encodeNF4(codes []byte, values []float32, largest float32) (scale float32) {
	if largest == 0 || !isFinite(largest) {
		const zeros = 0x77
		for i := range codes {
			codes[i] = zeros
		}
		return largest
	}
	scale = bestNF4Scale(values, largest)
	factor := 1 / float64(scale) // A float32 could not hold that of a tiny block.
	for i := range len(values) / 2 {
		codes[i] = nearestNF4(values[2*i], factor)<<4 | nearestNF4(values[2*i+1], factor)
	}
	if len(values)%2 == 1 {
		codes[len(codes)-1] = nearestNF4(values[len(values)-1], factor)<<4 | nearestNF4(0, factor)
	}
	return scale
}

// bestNF4Scale returns, of a few scales near the largest magnitude, the one with the least squared error. The levels
// are not symmetric, so the sign matters too. The first is QLoRA's own, which this can therefore only improve on.
func bestNF4Scale(values []float32, largest float32) (best float32) {
	least := math.Inf(1)
	for _, share := range NF4Shares() {
		scale, squares := largest*share, 0.0
		factor := 1 / float64(scale)
		for _, x := range values {
			miss := float64(nf4Levels[nearestNF4(x, factor)]*scale) - float64(x)
			squares += float64(miss * miss)
		}
		if squares < least {
			best, least = scale, squares
		}
	}
	return best
}

func nearestNF4(value float32, factor float64) byte {
	x := float64(float64(value) * factor) // The conversion forbids fusing, which only some CPUs would do.
	cell := &nf4Cells[min(max(int((x+1)*nf4CellsPerUnit), 0), len(nf4Cells)-1)]
	return cell.code + byte(math.Float64bits(cell.midpoint-x)>>63)
}

var int8Levels = func() []float32 {
	levels := make([]float32, 256)
	for code := range levels {
		levels[code] = float32(int8(code))
	}
	return levels
}()

// An Int8 scale is never subnormal, which would be too coarse, and is finite when multiplied by 127.
const (
	MinInt8Scale = 0x1p-126
	MaxInt8Scale = 0x1.020406p121
)

func encodeInt8(codes []byte, values []float32, largest float32) (scale float32) {
	if !isFinite(largest) {
		clear(codes)
		return largest
	}
	scale = max(MinInt8Scale, min(largest/math.MaxInt8, MaxInt8Scale))
	factor := 1 / float64(scale)
	for i, x := range values {
		const shifter = 0x1.8p52 // Adding it rounds to an integer, and leaves that in the low bits.
		codes[i] = byte(math.Float64bits(float64(float64(x)*factor) + shifter))
	}
	return scale
}
