package cpu

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/tensor"
)

// rankOf returns a number that is lower for a larger score, and lowest for a NaN.
func rankOf(score float32) int32 {
	if math.IsNaN(float64(score)) {
		return math.MinInt32
	}
	rank := int32(math.Float32bits(score) & math.MaxInt32)
	if score > 0 {
		return -rank
	}
	return rank
}

// rowScratch gives each thread 4 bytes for each column of the result.
func rowScratch(c *call) int { return c.threads * passes.Align(4*c.results[0].shape[1]) }

func (c *call) scratchRow(worker int, dtype tensor.DType) kernel.Buf {
	bytes := 4 * c.results[0].shape[1]
	return kernel.Buf{DType: dtype, Data: c.scratch[worker*passes.Align(bytes):][:bytes]}
}

// runTopK keeps the best of a row in order as it goes. Most scores cost one comparison, with the worst of those.
func runTopK(c *call) error {
	scores, out := &c.args[0], &c.results[0]
	width, k := scores.shape[1], out.shape[1]
	c.parallel(scores.shape[0], 4*width, func(worker, from, to int) {
		for row := from; row < to; row++ {
			ids, ranks := out.Int32s()[row*k:][:0:k], c.scratchRow(worker, tensor.Int32).Int32s()[:0]
			for id := range width {
				rank := rankOf(scores.At(row*width + id))
				if id >= k && rank >= ranks[k-1] {
					continue
				}
				kept := min(id, k-1)
				at, _ := slices.BinarySearch(ranks[:kept], rank+1)
				ids, ranks = slices.Insert(ids[:kept], at, int32(id)), slices.Insert(ranks[:kept], at, rank)
			}
		}
	})
	return nil
}

func runPick(c *call) error {
	x, ids, out := &c.args[0], c.args[1].Int32s(), &c.results[0]
	width, k, size := x.shape[1], out.shape[1], x.DType.Size()
	c.parallel(x.shape[0], 4*k, func(_, from, to int) {
		for i := from * k; i < to*k; i++ {
			dst := out.Data[i*size:][:size]
			if id := int(ids[i]); id >= 0 && id < width {
				copy(dst, x.Data[(i/k*width+id)*size:])
			} else {
				clear(dst)
			}
		}
	})
	return nil
}

func runUnpick(c *call) error {
	picked, ids, out := &c.args[0], c.args[1].Int32s(), &c.results[0]
	width, k := out.shape[1], picked.shape[1]
	c.parallel(out.shape[0], width, func(worker, from, to int) {
		sums := c.scratchRow(worker, tensor.Float32).Float32s()
		for row := from; row < to; row++ {
			clear(sums)
			for i, id := range ids[row*k:][:k] {
				if id >= 0 && int(id) < width {
					sums[id] += picked.At(row*k + i)
				}
			}
			for id, sum := range sums {
				out.SetAt(row*width+id, sum)
			}
		}
	})
	return nil
}
