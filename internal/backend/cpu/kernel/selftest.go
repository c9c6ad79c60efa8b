package kernel

import (
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// probeLength makes every level run its unrolled loop, its loop of single vectors and its tail.
const probeLength = 64 + 16 + 3

// selfTest runs each family of kernels on small inputs, and reports the first result that is not its plain twin's.
// It is there for a CPU, hypervisor or emulator that claims instructions and gets them wrong.
func (s *Set) selfTest() error {
	thread := pool.New(1)
	defer thread.Close()
	tested, twin := &prober{Set: s, thread: thread}, &prober{Set: New(Plain), thread: thread}
	for _, family := range []struct {
		name  string
		probe func(*prober)
	}{
		{"vector routines", (*prober).probeVectors},
		{"norms", (*prober).probeNorms},
		{"RoPE", (*prober).probeRope},
		{"loss", (*prober).probeLoss},
		{"quantization", (*prober).probeQuantization},
		{"matrix products", (*prober).probeProducts},
		{"attention", (*prober).probeAttention},
		{"decoding", (*prober).probeDecoding},
	} {
		tested.results, twin.results = tested.results[:0], twin.results[:0]
		family.probe(tested)
		family.probe(twin)
		for i, want := range twin.results {
			if got := tested.results[i]; !nearlyEqual(got, want) {
				return fmt.Errorf("%s: got %g, want %g", family.name, got, want)
			}
		}
	}
	return nil
}

// nearlyEqual allows for the order of a sum, but not for a rounding to 16 bits.
func nearlyEqual(got, want float32) bool {
	a, b := float64(got), float64(want)
	return a == b || math.IsNaN(a) && math.IsNaN(b) || math.Abs(a-b) <= 2e-5*(1+min(math.Abs(a), math.Abs(b)))
}

// A prober runs one level's kernels on fixed inputs, and collects the results.
type prober struct {
	*Set
	thread  *pool.Pool
	memory  []byte
	drawn   uint32
	results []float32
}

// random returns the next n of a fixed sequence of values between -2 and 2.
func (p *prober) random(dtype tensor.DType, n int) Buf {
	b := Buf{dtype, make([]byte, n*dtype.Size())}
	for i := range n {
		b.SetAt(i, 4*Uniform(mix(p.drawn))-2)
		p.drawn++
	}
	return b
}

func (p *prober) floats(n int) []float32 { return p.random(tensor.Float32, n).Float32s() }

func (p *prober) record(results ...float32) { p.results = append(p.results, results...) }

func (p *prober) scratch(size int) []byte {
	if len(p.memory) < size {
		// The allocator aligns large objects to a page.
		p.memory = make([]byte, max(size, 256<<10))
	}
	return p.memory[:size]
}

func floatTypes() []tensor.DType {
	return []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float16}
}

func (p *prober) probeVectors() {
	const n = probeLength
	a, b, c, out := p.floats(n), p.floats(n), p.floats(n), make([]float32, n)
	for _, routine := range append([]vectorFunc{p.splat}, p.vectorOps[OpConst+1:]...) {
		routine(firstByte(out), firstByte(a), firstByte(b), firstByte(c), n, 0, 0, 0)
		p.record(out...)
	}
	for _, dtype := range floatTypes() {
		x := p.random(dtype, n)
		p.record(float32(p.Sum(x)), float32(p.SumSquares(x)))
		p.storeRow(x, 0, a)
		p.record(p.loadRow(x, 0, out)...)
	}
}

func (p *prober) probeNorms() {
	const n, mean, scale = probeLength, 0.25, 0.5
	x, dy, weight, dWeight, bias, out := p.floats(n), p.floats(n), p.floats(n), p.floats(n), p.floats(n), p.floats(n)
	p.normalize(&out[0], &x[0], &weight[0], &bias[0], n, mean, scale)
	p.record(out...)
	p.record(p.normSums(&dWeight[0], &bias[0], &x[0], &dy[0], &weight[0], n, mean, scale))
	p.normInputGrad(&out[0], &x[0], &dy[0], &weight[0], n, mean, scale, 0.125, 0.75)
	p.record(slices.Concat(out, dWeight, bias)...)
}

func (p *prober) probeRope() {
	const heads, pairs = 2, 19
	x, cos, sin := p.floats(2*heads*pairs), p.floats(pairs), p.floats(pairs)
	p.rotateHeads(&x[0], &x[0], &cos[0], &sin[0], heads, pairs, -1)
	p.rotateNeighbours(&x[0], &x[0], &p.floats(2 * pairs)[0], &p.floats(2 * pairs)[0], heads, pairs, 1)
	p.record(x...)
}

func (p *prober) probeLoss() {
	x := p.floats(probeLength)
	largest := p.largestLogit(&x[0], len(x))
	p.record(largest, p.expLogits(&x[0], len(x), largest))
	p.scaleLogits(&x[0], len(x), 3)
	p.record(x...)
}

func (p *prober) probeQuantization() {
	const n = tensor.BlockSize
	for _, format := range []tensor.Quantization{tensor.E4M3, tensor.UE5M3} {
		args := &QuantizeArgs{format, 1, n, p.random(tensor.Float32, n), make([]byte, n), make([]float32, 1)}
		scratch := p.scratch(p.QuantizeScratch(args, 1))
		p.Quantize(p.thread, scratch, args)
		p.Dequantize(p.thread, scratch, args)
		p.record(args.Values.Float32s()...)
	}
}

func (p *prober) probeAttention() {
	const tokens, headDim = 19, 8
	head := func() Buf { return p.random(tensor.Float32, tokens*headDim) }
	args := &AttentionArgs{
		Tokens: tokens, Heads: 1, KVHeads: 1, HeadDim: headDim, Scale: 0.25, Dropout: 0.25,
		Q: head(), K: head(), V: head(), Out: head(), DOut: head(), DQ: head(), DK: head(), DV: head(),
		LogSumExp: make([]float32, tokens),
	}
	for token := range int32(tokens) {
		args.Positions = append(args.Positions, token)
	}
	args.Keys = args.Positions
	p.Attention(p.thread, p.scratch(p.AttentionScratch(args, 1)), args)
	p.AttentionGrad(p.thread, p.scratch(p.AttentionGradScratch(args, 1)), args)
	for _, result := range []Buf{args.Out, args.DQ, args.DK, args.DV} {
		p.record(result.Float32s()...)
	}
}
