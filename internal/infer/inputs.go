package infer

import (
	"cmp"
	"math"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/splitmix"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/tensor"
)

// Below the lowest temperature the likeliest token is taken, since dividing by it could overflow. The highest is as good as any
// above it.
const lowestTemperature, highestTemperature = 1e-6, 1e30

// promptInputs returns those with which a trail reads that many more tokens.
func promptInputs(t *trail, count int) engine.Tensors {
	positions := make([]int32, count)
	for i := range positions {
		positions[i] = int32(t.read + i)
	}
	pages := padded([][]int32{t.pages[:pagesFor(t.read+count)]}, 0)
	return engine.Tensors{
		feed.IDs:       feed.Vector(t.tokens[t.read : t.read+count]...),
		feed.Positions: feed.Vector(positions...),
		inPages:        tensor.FromInt32s(pages.values, 1, pages.width),
		inSlots:        feed.Vector(slotOf(t)),
	}
}

func slotOf(t *trail) int32 {
	if len(t.slot) == 0 {
		return 0
	}
	return t.slot[0]
}

// decodeInputs returns those with which each sequence reads one token.
func decodeInputs(all []*sequence) engine.Tensors {
	rows := len(all)
	ints := func(of func(*sequence) int32) *tensor.Tensor { return tensor.FromInt32s(each(all, of), rows) }
	floats := func(of func(*sequence) float32) *tensor.Tensor { return tensor.FromFloat32s(each(all, of), rows) }
	pages := padded(each(all, func(s *sequence) []int32 { return s.trail.pages }), 0)
	adjusted := padded(each(all, func(s *sequence) []int32 { return s.adjustments.ids }), -1)
	penalty := padded(each(all, func(s *sequence) []float32 { return s.adjustments.penalty }), 1)
	bias := padded(each(all, func(s *sequence) []float32 { return s.adjustments.bias }), 0)
	return engine.Tensors{
		feed.IDs:       ints((*sequence).next),
		feed.Positions: ints(func(s *sequence) int32 { return int32(s.trail.read) }),
		inPages:        tensor.FromInt32s(pages.values, rows, pages.width),
		inSlots:        ints(func(s *sequence) int32 { return slotOf(s.trail) }),
		inTemperature:  floats((*sequence).temperature),
		inTopK:         ints(func(s *sequence) int32 { return int32(min(s.TopK, math.MaxInt32)) }),
		inTopP:         floats(func(s *sequence) float32 { return float32(cmp.Or(s.TopP, 1)) }),
		inMinP:         floats(func(s *sequence) float32 { return float32(s.MinP) }),
		inKeys:         ints((*sequence).key),
		inAdjusted:     tensor.FromInt32s(adjusted.values, rows, adjusted.width),
		inPenalty:      tensor.FromFloat32s(penalty.values, rows, penalty.width),
		inBias:         tensor.FromFloat32s(bias.values, rows, bias.width),
		inLogScale:     floats((*sequence).logScale),
		inTop:          ints(func(s *sequence) int32 { return int32(s.TopLogProbs) }),
	}
}

func (s *sequence) temperature() float32 {
	if s.Temperature < lowestTemperature {
		return 0
	}
	return float32(min(s.Temperature, highestTemperature))
}

func (s *sequence) logScale() float32 {
	if !s.Tempered || s.temperature() == 0 {
		return 1
	}
	return 1 / s.temperature()
}

// key returns the random number of the answer's next draw. The seed is scrambled first, so that no two share a run of them.
func (s *sequence) key() int32 {
	return int32(splitmix.After(splitmix.Scramble(s.Seeds[s.index]), uint64(len(s.answer))+1))
}

func each[T any](all []*sequence, of func(*sequence) T) []T {
	values := make([]T, len(all))
	for i, s := range all {
		values[i] = of(s)
	}
	return values
}

// A matrix is rows of one width, end to end.
type matrix[T any] struct {
	values []T
	width  int
}

func padded[T any](rows [][]T, padding T) matrix[T] {
	width := 1
	for _, row := range rows {
		width = max(width, len(row))
	}
	values := slices.Repeat([]T{padding}, len(rows)*width)
	for i, row := range rows {
		copy(values[i*width:], row)
	}
	return matrix[T]{values, width}
}

// topOf returns the likeliest tokens of one row of the decoding graph's outputs, or nil if none were asked for.
func topOf(outputs engine.Tensors, row int) (top []Choice) {
	width := outputs[outTopIDs].Shape()[1]
	logProbs := outputs[outTopLogProbs].Float32s()[row*width:]
	for i, id := range outputs[outTopIDs].Int32s()[row*width:][:width] {
		if id >= 0 {
			top = append(top, Choice{id, logProbs[i]})
		}
	}
	return top
}
