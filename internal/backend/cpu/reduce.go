package cpu

import (
	"math"
	"unsafe"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// reduced returns the number of elements before, in and after the reduced dimensions.
func reduced(c *call) (outer, length, inner int) {
	r := c.Attr.(ir.Reduction)
	return around(c.args[0].shape, r.From, r.To)
}

// sumScratch covers both ways to sum, since a dynamic dimension may be 1 in some runs.
func sumScratch(c *call) int {
	_, length, inner := reduced(c)
	partials := 8 * arith.CeilDiv(length, taskElements)
	if inner == 1 {
		return partials
	}
	return max(partials, c.kernels.SumRowsScratch(&kernel.SumRowsArgs{
		Rows: length, Cols: inner, X: c.args[0].Buf, Out: c.results[0].Buf,
	}, c.threads))
}

func runSum(c *call) error {
	x, y := &c.args[0], &c.results[0]
	outer, length, inner := reduced(c)
	sum := c.kernels.Sum
	if c.Op == ir.SumSquares { // which only ever removes the last dimensions
		sum = c.kernels.SumSquares
	}
	switch {
	case len(y.shape) == 0:
		y.SetAt(0, float32(c.total(x.Buf, sum)))
	case inner == 1:
		c.parallel(outer, length, func(_, from, to int) {
			for i := from; i < to; i++ {
				y.SetAt(i, float32(sum(x.Slice(i*length, (i+1)*length))))
			}
		})
	default:
		for i := range outer {
			c.kernels.SumRows(c.pool, c.scratch, &kernel.SumRowsArgs{
				Rows: length, Cols: inner, X: x.From(i * length * inner), Out: y.From(i * inner),
			})
		}
	}
	return nil
}

// total sums fixed blocks of x on all threads, and then the blocks in order.
func (c *call) total(x kernel.Buf, sum func(kernel.Buf) float64) float64 {
	partials := unsafe.Slice((*float64)(unsafe.Pointer(unsafe.SliceData(c.scratch))), arith.CeilDiv(x.Len(), taskElements))
	c.parallel(x.Len(), 1, func(_, from, to int) { partials[from/taskElements] = sum(x.Slice(from, to)) })
	total := 0.0
	for _, partial := range partials {
		total += partial
	}
	return total
}

func runMax(c *call) error {
	x, y := &c.args[0], &c.results[0]
	outer, length, inner := reduced(c)
	c.parallel(outer*inner, length, func(_, from, to int) {
		for i := from; i < to; i++ {
			top, first := float32(math.Inf(-1)), i/inner*length*inner+i%inner
			for j := range length {
				top = max(top, x.At(first+j*inner))
			}
			y.SetAt(i, top)
		}
	})
	return nil
}
