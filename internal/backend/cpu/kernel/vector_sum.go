package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// Sum returns the sum of x's elements, accumulated in float64 on the calling thread.
func (s *Set) Sum(x Buf) float64 {
	sum, _ := s.moments[x.DType](unsafe.SliceData(x.Data), x.Len())
	return sum
}

// SumSquares returns the sum of the squares of x's elements, accumulated in float64 on the calling thread.
func (s *Set) SumSquares(x Buf) float64 {
	_, squares := s.moments[x.DType](unsafe.SliceData(x.Data), x.Len())
	return squares
}

// SumRowsArgs describes the column sums of a matrix.
type SumRowsArgs struct {
	Rows, Cols int
	X          Buf // [Rows, Cols]
	Out        Buf // [Cols]
}

// sumBlockRows is the number of rows that one thread adds up before the blocks' sums are added, in order.
const sumBlockRows = 32

// sumBlocks returns the number of blocks in rows. No rows make one empty block, whose sum is zero.
func sumBlocks(rows int) int { return max(1, arith.CeilDiv(rows, sumBlockRows)) }

// SumRowsScratch returns the bytes of scratch that SumRows needs.
func (s *Set) SumRowsScratch(args *SumRowsArgs, threads int) int {
	return scratchRowsSize(sumBlocks(args.Rows)+threads, args.Cols)
}

// SumRows adds up the rows of X.
func (s *Set) SumRows(p *pool.Pool, scratch []byte, args *SumRowsArgs) {
	if args.Cols == 0 {
		return
	}
	blocks := sumBlocks(args.Rows)
	partials, scratch := cutScratchRows(scratch, blocks, args.Cols)
	spare, _ := cutScratchRows(scratch, p.Threads(), args.Cols)
	splitRows(p, blocks, sumBlockRows*args.Cols, func(worker, first, end int) {
		for block := first; block < end; block++ {
			sum := partials.row(block)
			clear(sum)
			for row := block * sumBlockRows; row < min((block+1)*sumBlockRows, args.Rows); row++ {
				s.addRows(sum, sum, s.loadRow(args.X, row*args.Cols, spare.row(worker)))
			}
		}
	})
	s.foldPartials(p, args.Out, partials, blocks)
}

// foldPartials stores in out the sum of the first blocks rows of partials, which it overwrites.
func (s *Set) foldPartials(p *pool.Pool, out Buf, partials scratchRows, blocks int) {
	const strip = 256 // columns
	splitRows(p, arith.CeilDiv(partials.width, strip), strip*blocks, func(_, first, end int) {
		from, to := first*strip, min(end*strip, partials.width)
		sum := partials.row(0)[from:to]
		for block := 1; block < blocks; block++ {
			s.addRows(sum, sum, partials.row(block)[from:to])
		}
		s.storeRow(out, from, sum)
	})
}
