package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// ConvArgs describes a causal convolution of each channel, over a flat run of documents.
type ConvArgs struct {
	Tokens, Channels, Taps int
	// SiLU says to apply that activation to the result.
	SiLU bool
	// Positions holds each token's index in its document.
	Positions []int32
	// X and Out are [Tokens, Channels]. Weight is [Channels, Taps], and its last tap is for the token itself. Bias is optional.
	X, Weight, Bias, Out Buf
	// Slots and States are optional. With them, the tokens continue one sequence, or one each. States is
	// [slots, Taps-1, Channels], holds each sequence's latest rows of X, and is updated in place.
	Slots  []int32
	States []float32
	// The gradients are for ConvGrad, which reads DOut and overwrites those of the other three that are present.
	DOut, DX, DWeight, DBias Buf
}

// A task is a run of tokens by a strip of channels, whose taps and latest rows stay in the first-level cache.
const convTokens, convStrip = 128, 512

// convolution is one call's plan.
type convolution struct {
	*Set
	ConvArgs
	factors     scratchRows // a row for each tap, and then the bias
	workers     []byte
	workerBytes int
}

func carveRows(c *carver, rows, width int) scratchRows {
	return scratchRows{carve[float32](c, rows*wholeLines(width)), width}
}

func (v *convolution) carveShared(c *carver, threads int) {
	var worker carver
	v.carveTask(&worker)
	v.workerBytes = worker.used
	v.workers = carve[byte](c, threads*worker.used)
	v.factors = carveRows(c, v.Taps+1, v.Channels)
}

func (v *convolution) loadFactors() {
	weight := Operand{Buf: v.Weight, Stride: v.Taps, Transposed: true}
	v.pack.read(v.factors.data, wholeLines(v.Channels), &weight, 0, 0, v.Taps, v.Channels)
	bias := v.factors.row(v.Taps)
	clear(bias)
	if v.Bias.Data != nil {
		copy(bias, v.loadRow(v.Bias, 0, bias))
	}
}

func (v *convolution) runs() int   { return arith.CeilDiv(v.Tokens, convTokens) }
func (v *convolution) strips() int { return arith.CeilDiv(v.Channels, convStrip) }

// ConvScratch returns the scratch bytes that Conv needs.
func (s *Set) ConvScratch(args *ConvArgs, threads int) int {
	var c carver
	v := convolution{Set: s, ConvArgs: *args}
	v.carveShared(&c, threads)
	return c.used
}

// Conv writes Out and updates the states, in one pass over X.
func (s *Set) Conv(p *pool.Pool, scratch []byte, args *ConvArgs) {
	if args.Tokens == 0 || args.Channels == 0 {
		return
	}
	requireLen("Conv's scratch", len(scratch), s.ConvScratch(args, p.Threads()))
	v := &convolution{Set: s, ConvArgs: *args}
	v.carveShared(&carver{memory: scratch}, p.Threads())
	v.loadFactors()
	p.Run(v.runs()*v.strips(), func(worker, task int) {
		t := v.task(worker, task)
		t.forward()
	})
	splitRows(p, len(v.Slots), v.Taps*v.Channels, func(_, first, end int) {
		for sequence := first; sequence < end; sequence++ {
			v.shiftState(tokensOf(sequence, len(v.Slots), v.Tokens))
		}
	})
}

// stored returns the row that lies a distance before the first token of a token's sequence.
func (v *convolution) stored(token, distance int) []float32 {
	slot := int(v.Slots[sequenceOf(token, len(v.Slots))])
	return v.States[((slot+1)*(v.Taps-1)-distance)*v.Channels:][:v.Channels]
}

// shiftState goes from the oldest row on, so it never reads one that it has overwritten.
func (v *convolution) shiftState(tokens tokenRun) {
	last := tokens.end() - 1
	for distance := v.Taps - 1; distance > 0; distance-- {
		switch row := v.stored(last, distance); {
		case distance > int(v.Positions[last])+1:
			clear(row)
		case distance > tokens.count:
			copy(row, v.stored(last, distance-tokens.count))
		default:
			copy(row, v.loadRow(v.X, (last+1-distance)*v.Channels, row))
		}
	}
}

// convTask is a worker's memory, and the part of X that it works on.
type convTask struct {
	*convolution
	tokens       tokenRun
	first, width int // of the channels
	// inputs, for an X that must be widened, and slopes hold the latest Taps rows, each at its token modulo Taps.
	inputs, slopes scratchRows
	sum, spare     []float32
}

func (v *convolution) carveTask(c *carver) convTask {
	return convTask{
		convolution: v, inputs: carveRows(c, v.Taps, convStrip), slopes: carveRows(c, v.Taps, convStrip),
		sum: carve[float32](c, convStrip), spare: carve[float32](c, convStrip),
	}
}

func (v *convolution) task(worker, task int) convTask {
	t := v.carveTask(&carver{memory: v.workers[worker*v.workerBytes:]})
	t.tokens.first, t.first = task/v.strips()*convTokens, task%v.strips()*convStrip
	t.tokens.count, t.width = min(convTokens, v.Tokens-t.tokens.first), min(convStrip, v.Channels-t.first)
	t.sum, t.spare = t.sum[:t.width], t.spare[:t.width]
	for token := max(0, t.tokens.first-v.Taps+1); token < t.tokens.first; token++ {
		t.load(token)
	}
	return t
}

// at returns the index of a token's first channel in the strip.
func (t *convTask) at(token int) int { return token*t.Channels + t.first }

func (t *convTask) load(token int) {
	t.loadRow(t.X, t.at(token), t.inputs.row(token % t.Taps)[:t.width])
}

// input returns the row at a distance before a token: one of the latest that were loaded, or one of a state.
func (t *convTask) input(token, distance int) []float32 {
	if len(t.Slots) > 1 && distance > 0 {
		return t.stored(token, distance)[t.first:][:t.width]
	}
	if distance > token {
		return t.stored(token, distance-token)[t.first:][:t.width]
	}
	token -= distance
	return rowBuffer(t.X, t.at(token), t.inputs.row(token % t.Taps)[:t.width])
}

// reach returns how many tokens before it a token sees.
func (t *convTask) reach(token int) int { return min(t.Taps-1, int(t.Positions[token])) }

// factor returns the tap for the token at a distance.
func (t *convTask) factor(distance int) []float32 {
	return t.factors.row(t.Taps - 1 - distance)[t.first:][:t.width]
}

// convolve loads a token, and stores its result before the activation.
func (t *convTask) convolve(dst []float32, token int) {
	t.load(token)
	sum := t.factors.row(t.Taps)[t.first:]
	for distance := t.reach(token); distance >= 0; distance-- {
		t.mulAdd(dst, t.input(token, distance), t.factor(distance), sum, t.upcoming(t.X, token))
		sum = dst
	}
}

// upcoming returns the address of the strip of b a few tokens on. A processor does not prefetch from one strip to the next.
func (t *convTask) upcoming(b Buf, token int) uintptr {
	const distance = 2
	return uintptr(unsafe.Pointer(unsafe.SliceData(b.Data))) + uintptr(t.at(token+distance)*b.DType.Size())
}

// mulAdd sets dst to a*b + c, and prefetches as many float32s from an address.
func (t *convTask) mulAdd(dst, a, b, c []float32, ahead uintptr) {
	n := len(dst)
	t.vectorOps[opMulAdd](firstByte(dst), firstByte(a[:n]), firstByte(b[:n]), firstByte(c[:n]), n, 0, ahead, 64)
}

func (t *convTask) forward() {
	for token := t.tokens.first; token < t.tokens.end(); token++ {
		out := rowBuffer(t.Out, t.at(token), t.sum)
		t.convolve(out, token)
		if t.SiLU {
			y := firstByte(out)
			t.vectorOps[OpSilu](y, y, y, y, t.width, 0, t.upcoming(t.Out, token), 64)
		}
		t.storeRow(t.Out, t.at(token), out)
	}
}
