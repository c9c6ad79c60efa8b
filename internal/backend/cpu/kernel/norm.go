package kernel

import (
	"math"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// NormArgs describes RMSNorm or LayerNorm over the rows of X, and its gradient.
type NormArgs struct {
	Rows, Width int
	Epsilon     float32
	Center      bool // subtract each row's mean: LayerNorm

	X      Buf // [Rows, Width]
	Weight Buf // [Width]
	Bias   Buf // [Width], optional; only Norm reads it
	Out    Buf // [Rows, Width], Norm's result; may be X

	DOut    Buf // [Rows, Width]
	Addend  Buf // [Rows, Width], optional: DX = round(Addend + round(dx)), the bits of a separate add
	DX      Buf // [Rows, Width], optional; may be DOut or Addend
	DWeight Buf // [Width], optional
	DBias   Buf // [Width], optional
}

// normRoutines work on one row of n elements, in which x̂ = (x - mean) * scale and g = dy * weight.
type normRoutines struct {
	// normalize sets y = x̂*weight + bias.
	normalize func(y, x, weight, bias *float32, n int, mean, scale float32)
	// normSums adds dy*x̂ to dWeight and dy to dBias, and returns the sums of g and of g*x̂.
	normSums func(dWeight, dBias, x, dy, weight *float32, n int, mean, scale float32) (sum, dot float32)
	// normInputGrad sets dx = (g - offset - x̂*slope) * scale.
	normInputGrad func(dx, x, dy, weight *float32, n int, mean, scale, offset, slope float32)
}

// NormScratch returns the bytes of scratch that Norm needs.
func (s *Set) NormScratch(args *NormArgs, threads int) int {
	return scratchRowsSize(2+threads, args.Width)
}

// Norm normalizes the rows of X into Out.
func (s *Set) Norm(p *pool.Pool, scratch []byte, args *NormArgs) {
	if args.Rows == 0 || args.Width == 0 {
		return
	}
	shared, scratch := cutScratchRows(scratch, 2, args.Width)
	spare, _ := cutScratchRows(scratch, p.Threads(), args.Width)
	weight, bias := s.loadRow(args.Weight, 0, shared.row(0)), shared.row(1)
	if args.Bias.Data != nil {
		bias = s.loadRow(args.Bias, 0, bias)
	} else {
		clear(bias)
	}
	splitRows(p, args.Rows, args.Width, func(worker, first, end int) {
		for start := first * args.Width; start < end*args.Width; start += args.Width {
			x := s.loadRow(args.X, start, spare.row(worker))
			y := rowBuffer(args.Out, start, spare.row(worker))
			mean, scale := s.normStatistics(args, x)
			s.normalize(&y[0], &x[0], &weight[0], &bias[0], len(x), mean, scale)
			s.storeRow(args.Out, start, y)
		}
	})
}

// normStatistics takes one pass over x: in float64, the variance survives being a difference of moments.
func (s *Set) normStatistics(args *NormArgs, x []float32) (mean, scale float32) {
	sum, squares := s.moments[tensor.Float32](firstByte(x), len(x))
	perElement := 1 / float64(len(x))
	var center float64
	if args.Center {
		center = sum * perElement
	}
	variance := max(0, squares*perElement-center*center)
	return float32(center), float32(1 / math.Sqrt(variance+float64(args.Epsilon)))
}

// normGradSpares is the number of rows that a worker of NormGrad needs: for X, DOut and Addend.
const normGradSpares = 3

// NormGradScratch returns the bytes of scratch that NormGrad needs.
func (s *Set) NormGradScratch(args *NormArgs, threads int) int {
	return scratchRowsSize(1+2*sumBlocks(args.Rows)+normGradSpares*threads, args.Width)
}

// NormGrad computes those of DX, DWeight and DBias that are present. It recomputes the statistics from X.
func (s *Set) NormGrad(p *pool.Pool, scratch []byte, args *NormArgs) {
	if args.Width == 0 {
		return
	}
	blocks := sumBlocks(args.Rows)
	shared, scratch := cutScratchRows(scratch, 1, args.Width)
	dWeights, scratch := cutScratchRows(scratch, blocks, args.Width)
	dBiases, scratch := cutScratchRows(scratch, blocks, args.Width)
	weight := s.loadRow(args.Weight, 0, shared.row(0))
	splitRows(p, blocks, sumBlockRows*args.Width, func(worker, first, end int) {
		own := scratch[scratchRowsSize(worker*normGradSpares, args.Width):]
		spare, _ := cutScratchRows(own, normGradSpares, args.Width)
		for block := first; block < end; block++ {
			dWeight, dBias := dWeights.row(block), dBiases.row(block)
			clear(dWeight)
			clear(dBias)
			for row := block * sumBlockRows; row < min((block+1)*sumBlockRows, args.Rows); row++ {
				s.normGradRow(args, row*args.Width, weight, dWeight, dBias, spare)
			}
		}
	})
	if args.DWeight.Data != nil {
		s.foldPartials(p, args.DWeight, dWeights, blocks)
	}
	if args.DBias.Data != nil {
		s.foldPartials(p, args.DBias, dBiases, blocks)
	}
}

// normGradRow handles the row that begins at element start.
func (s *Set) normGradRow(args *NormArgs, start int, weight, dWeight, dBias []float32, spare scratchRows) {
	n := args.Width
	x, dy := s.loadRow(args.X, start, spare.row(0)), s.loadRow(args.DOut, start, spare.row(1))
	mean, scale := s.normStatistics(args, x)
	sum, dot := s.normSums(&dWeight[0], &dBias[0], &x[0], &dy[0], &weight[0], n, mean, scale)
	if args.DX.Data == nil {
		return
	}
	if !args.Center {
		sum = 0
	}
	result := rowBuffer(args.DX, start, spare.row(0))
	dx := result
	if args.Addend.Data != nil {
		dx = spare.row(0)
	}
	s.normInputGrad(&dx[0], &x[0], &dy[0], &weight[0], n, mean, scale, sum/float32(n), dot/float32(n))
	if args.Addend.Data != nil {
		if round, narrow := roundingOp(args.DX.DType); narrow {
			s.vectorOps[round].apply(firstByte(dx), firstByte(dx), nil, n)
		}
		s.addRows(result, s.loadRow(args.Addend, start, spare.row(2)), dx)
	}
	s.storeRow(args.DX, start, result)
}
