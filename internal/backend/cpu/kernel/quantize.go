package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// QuantizeArgs describes a float matrix and its quantized form, whose shapes are Format.Shapes.
type QuantizeArgs struct {
	Format        tensor.Quantization
	Rows, Columns int
	Values        Buf
	Codes         []byte
	Scales        []float32
}

// quantizations is the length of a table indexed by the kind of a tensor.Quantization.
const quantizations = tensor.FP8 + 1

// A blocksFunc converts whole blocks of the default size, one for each scale, in one direction or the other.
type blocksFunc func(values []float32, codes []byte, scales []float32)

// quantizeRoutines are one level's faster ways to do what package quant does. Any may be nil.
type quantizeRoutines struct {
	encodeBlocks, decodeBlocks [quantizations]blocksFunc
}

// quantizeRun is how many elements are converted at a time: whole blocks, which stay in the L1 cache.
const quantizeRun = 32 * tensor.BlockSize

// QuantizeScratch returns the scratch bytes that Quantize or Dequantize needs.
func (s *Set) QuantizeScratch(_ *QuantizeArgs, threads int) int {
	return scratchRowsSize(threads, quantizeRun)
}

// Quantize fills Codes and Scales from Values, as quant.Encode does.
func (s *Set) Quantize(p *pool.Pool, scratch []byte, args *QuantizeArgs) {
	args.eachRun(p, scratch, func(start int, spare []float32, codes []byte, scales []float32) {
		values := s.loadRow(args.Values, start, spare)
		values, codes, scales = s.encodeBlocks[args.Format.Kind()].apply(args.Format, values, codes, scales)
		quant.Encode(args.Format, codes, scales, values)
	})
}

// Dequantize fills Values from Codes and Scales, as quant.Decode does, and rounds them to their type.
func (s *Set) Dequantize(p *pool.Pool, scratch []byte, args *QuantizeArgs) {
	args.eachRun(p, scratch, func(start int, spare []float32, codes []byte, scales []float32) {
		values := rowBuffer(args.Values, start, spare)
		rest, codes, scales := s.decodeBlocks[args.Format.Kind()].apply(args.Format, values, codes, scales)
		quant.Decode(args.Format, rest, codes, scales)
		s.storeRow(args.Values, start, values)
	})
}

// apply runs f, if there is one, on the whole blocks of a run, and returns what is left to do.
func (f blocksFunc) apply(q tensor.Quantization, values []float32, codes []byte, scales []float32) (
	[]float32, []byte, []float32,
) {
	blocks := len(values) / tensor.BlockSize
	if f == nil || blocks == 0 || q.Block() != tensor.BlockSize {
		return values, codes, scales
	}
	f(values, codes, scales[:blocks])
	return values[blocks*tensor.BlockSize:], codes[quant.CodeBytes(q, blocks*tensor.BlockSize):], scales[blocks:]
}

// eachRun calls convert, in parallel, on runs of blocks that cover the matrix. A run's values begin at
// element start, and are as many as spare holds.
func (a *QuantizeArgs) eachRun(p *pool.Pool, scratch []byte,
	convert func(start int, spare []float32, codes []byte, scales []float32),
) {
	rows, cols := a.Rows, a.Columns
	if cols%a.Format.Block() == 0 {
		rows, cols = 1, rows*cols // No block is short, so runs may cross rows.
	}
	rowBytes, rowBlocks, rowRuns := quant.CodeBytes(a.Format, cols), a.Format.Blocks(cols), arith.CeilDiv(cols, quantizeRun)
	requireLen("the codes", len(a.Codes), rows*rowBytes)
	requireLen("the scales", len(a.Scales), rows*rowBlocks)
	spares, _ := cutScratchRows(scratch, p.Threads(), quantizeRun)
	splitRows(p, rows*rowRuns, min(cols, quantizeRun), func(worker, first, end int) {
		for run := first; run < end; run++ {
			row, col := run/rowRuns, run%rowRuns*quantizeRun
			convert(row*cols+col, spares.row(worker)[:min(quantizeRun, cols-col)],
				a.Codes[row*rowBytes+quant.CodeBytes(a.Format, col):], a.Scales[row*rowBlocks+a.Format.Blocks(col):])
		}
	})
}
