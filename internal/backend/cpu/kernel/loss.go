package kernel

import (
	"cmp"
	"math"
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// LossArgs describes the softmax statistics of logits = X·Weightᵀ, and their gradients. Cross-entropy is
// LogSumExp - Picked; the two are kept apart so that the shards of a vocabulary can be combined.
type LossArgs struct {
	Rows, Width, Vocab int
	// SoftCap, unless 0, replaces each logit l with SoftCap*tanh(l/SoftCap).
	SoftCap float32

	X      Buf     // [Rows, Width]
	Weight Operand // stored as [Vocab, Width]; Transposed is ignored, and a zero Stride means Width
	Labels []int32 // [Rows]; one outside [0, Vocab) picks nothing

	LogSumExp []float32 // [Rows]; written with Stats, otherwise read
	Picked    []float32 // [Rows]; with Stats, the label's logit, or 0

	DLogSumExp, DPicked []float32 // [Rows]
	DX                  Buf       // [Rows, Width]
	DWeight             []float32 // [Vocab, Width]
	DWeightAddend       []float32 // optional; may be DWeight

	Stats, WantDX, WantDWeight bool

	Tempered *Tempered // optional
}

// The logits exist one chunk of rows at a time.
const (
	lossChunkBytes   = 100 << 20
	lossChunkMinRows = 128  // fewer would not repay packing the weight
	lossChunkMaxRows = 1024 // more would gain nothing
)

// chunkRows cuts Rows into the fewest equal chunks within the limits.
func (a *LossArgs) chunkRows() int {
	limit := min(max(lossChunkBytes/(4*paddedStride(a.Vocab)), lossChunkMinRows), lossChunkMaxRows)
	chunks := max(1, arith.CeilDiv(a.Rows, limit))
	return arith.CeilDiv(a.Rows, chunks)
}

// scratchLayout returns the bytes for a chunk's logits and for its DX before rounding. Both bound those of any
// smaller problem, although that may have longer chunks.
func (a *LossArgs) scratchLayout() (logits, dx int) {
	rows, rowBytes := min(a.Rows, lossChunkMaxRows), 4*paddedStride(a.Vocab)
	if a.WantDX && a.DX.DType != tensor.Float32 {
		dx = scratchRowsSize(rows, a.Width)
	}
	return min(rows*rowBytes, max(lossChunkBytes, lossChunkMinRows*rowBytes)), dx
}

// products returns the three matrix products of a chunk, without their outputs: the logits, DX and DWeight.
func (a *LossArgs) products(rows int, x, logits Buf) (forward, dx, dWeight MatMulArgs) {
	input := Operand{Buf: x, Stride: a.Width}
	weight := a.Weight
	weight.Stride = cmp.Or(weight.Stride, a.Width)
	dLogits := Operand{Buf: logits, Stride: paddedStride(a.Vocab)}
	if x.DType != tensor.Float32 {
		dLogits.Round = x.DType
	}
	forward = MatMulArgs{M: rows, N: a.Vocab, K: a.Width, A: input, B: weight, OutStride: dLogits.Stride}
	dx = MatMulArgs{M: rows, N: a.Width, K: a.Vocab, A: dLogits, B: weight, OutStride: a.Width}
	dWeight = MatMulArgs{M: a.Vocab, N: a.Width, K: rows, A: dLogits, B: input, OutStride: a.Width}
	forward.B.Transposed, dx.B.Transposed, dWeight.A.Transposed = true, false, true
	return forward, dx, dWeight
}

// LossScratch returns the bytes of scratch that Loss needs.
func (s *Set) LossScratch(args *LossArgs, threads int) int {
	forward, dx, dWeight := args.products(min(args.Rows, lossChunkMaxRows), args.X, Buf{DType: tensor.Float32})
	product := s.MatMulScratch(&forward, threads)
	if args.WantDX {
		product = max(product, s.MatMulScratch(&dx, threads))
	}
	if args.WantDWeight {
		product = max(product, s.MatMulScratch(&dWeight, threads))
	}
	logitBytes, dxBytes := args.scratchLayout()
	product = max(product, scratchRowsSize(threads*args.spareRows(), args.Vocab))
	if args.hasTeacher() {
		teacher := args.teacherProduct(0, forward.M)
		return 2*logitBytes + dxBytes + max(product, s.MatMulScratch(&teacher, threads))
	}
	return logitBytes + dxBytes + product
}

// spareRows is how many rows of logits each thread needs, in the scratch of the products while none runs. The first
// holds the cap's slopes.
func (a *LossArgs) spareRows() int {
	switch {
	case a.Tempered != nil:
		return 3
	case a.SoftCap != 0:
		return 1
	}
	return 0
}

// Loss computes what Stats, WantDX and WantDWeight ask for, without ever holding all logits. The gradient of the
// logits is DLogSumExp*softmax + DPicked*onehot, rounded to X's type.
func (s *Set) Loss(p *pool.Pool, scratch []byte, args *LossArgs) {
	rows := args.chunkRows()
	// Without rows there is one empty chunk, which still has to write DWeight.
	for first := 0; ; first += rows {
		s.lossChunk(p, scratch, args, first, min(rows, args.Rows-first))
		if first+rows >= args.Rows {
			return
		}
	}
}

func (s *Set) lossChunk(p *pool.Pool, scratch []byte, args *LossArgs, first, rows int) {
	logitBytes, dxBytes := args.scratchLayout()
	logits, _ := cutScratchRows(scratch, rows, paddedStride(args.Vocab))
	x := args.X.From(first * args.Width)
	forward, dx, dWeight := args.products(rows, x, Buf{DType: tensor.Float32, Data: scratch[:logitBytes]})
	productScratch := scratch[logitBytes+dxBytes:]

	var teacherLogits scratchRows
	if args.hasTeacher() {
		teacherLogits, _ = cutScratchRows(productScratch, rows, paddedStride(args.Vocab))
		productScratch = productScratch[logitBytes:]
		teacher := args.teacherProduct(first, rows)
		teacher.Out = teacherLogits.data
		s.MatMul(p, productScratch, &teacher)
	}
	forward.Out = logits.data
	s.MatMul(p, productScratch, &forward)
	limit, tempering := s.newSoftCap(args.SoftCap), s.newTempering(args, teacherLogits, first)
	spare, _ := cutScratchRows(productScratch, p.Threads()*args.spareRows(), args.Vocab)
	splitRows(p, rows, args.Vocab, func(worker, from, to int) {
		own := worker * args.spareRows()
		for row := from; row < to; row++ {
			values := logits.row(row)[:args.Vocab]
			if limit != nil {
				limit.apply(values, spare.row(own))
			}
			if tempering != nil {
				tempering.softmaxRow(first+row, values, spare.row(own+1), spare.row(own+2))
			} else {
				s.softmaxRow(args, first+row, values)
			}
			if limit != nil {
				limit.chain(values, spare.row(own))
			}
		}
	})
	if args.WantDWeight {
		dWeight.Out, dWeight.Addend = args.DWeight, args.DWeight
		if first == 0 {
			dWeight.Addend = args.DWeightAddend
		}
		s.MatMul(p, productScratch, &dWeight)
	}
	if args.WantDX && rows*args.Width > 0 {
		start := first * args.Width
		dx.Out = view[float32](scratch[logitBytes:][:dxBytes])
		if args.DX.DType == tensor.Float32 {
			dx.Out = args.DX.From(start).Float32s()
		}
		s.MatMul(p, productScratch, &dx)
		splitRows(p, rows, args.Width, func(_, from, to int) {
			s.storeRow(args.DX, start+from*args.Width, dx.Out[from*args.Width:to*args.Width])
		})
	}
}

// softmaxRow takes the statistics of a row of logits, and replaces it with its gradient if that is wanted.
func (s *Set) softmaxRow(args *LossArgs, row int, logits []float32) {
	label := int(args.Labels[row])
	labelled := label >= 0 && label < len(logits)
	if args.Stats {
		args.Picked[row] = 0
		if labelled {
			args.Picked[row] = logits[label]
		}
	}
	total := s.weighRow(logits, &args.LogSumExp[row], args.Stats)
	if args.WantDX || args.WantDWeight {
		s.scaleLogits(unsafe.SliceData(logits), len(logits), float32(float64(args.DLogSumExp[row])/total))
		if labelled {
			logits[label] += args.DPicked[row]
		}
	}
}

// weighRow replaces logits with their probabilities times the total that it returns. It reads logSumExp, or finds it.
func (s *Set) weighRow(logits []float32, logSumExp *float32, find bool) (total float64) {
	if !find {
		s.exponentiateRow(logits, *logSumExp)
		return 1
	}
	shift := s.largestLogit(unsafe.SliceData(logits), len(logits))
	if math.IsInf(float64(shift), 0) {
		shift = 0 // so that the sum is 0 or infinite rather than NaN
	}
	total = s.exponentiateRow(logits, shift)
	*logSumExp = float32(float64(shift) + math.Log(total))
	return total
}

// exponentiateRow sums short runs in float32 and those in float64, or a confident row would lose its small terms.
func (s *Set) exponentiateRow(logits []float32, shift float32) (total float64) {
	const run = 1024
	for start := 0; start < len(logits); start += run {
		total += float64(s.expLogits(&logits[start], min(run, len(logits)-start), shift))
	}
	return total
}
