package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// randomLoopSpec draws a program. NaN payloads are unspecified, so integer ops take only integers.
func randomLoopSpec(rng *rand.Rand) LoopSpec {
	var spec LoopSpec
	var floats, integers []int
	define := func(integer bool) {
		if value := len(floats) + len(integers); integer {
			integers = append(integers, value)
		} else {
			floats = append(floats, value)
		}
	}
	recent := func(values []int) int { return values[len(values)-1-rng.IntN(1+rng.IntN(len(values)))] }
	spec.Inputs = []LoopInput{{tensor.Float32, Full}, {tensor.Int32, Access(rng.IntN(4))}}
	for range rng.IntN(1 + rng.IntN(MaxLoopInputs-1)) {
		spec.Inputs = append(spec.Inputs, LoopInput{floatTypes()[rng.IntN(3)], Access(rng.IntN(4) * rng.IntN(2))})
	}
	for _, input := range spec.Inputs {
		define(input.DType == tensor.Int32)
	}
	for range rng.IntN(1 + rng.IntN(MaxLoopSteps+1)) {
		step := LoopStep{Op: VectorOp(rng.IntN(int(vectorOpCount))), Bits: math.Float32bits(rng.Float32())}
		if rng.IntN(2) == 0 { // the ops that NewLoop rewrites
			step.Op = []VectorOp{OpMul, OpMul, OpAdd, OpSub, OpRoundBFloat16, OpRoundFloat16}[rng.IntN(6)]
		}
		integer := step.Op == OpIntAdd || step.Op == OpIntSub || step.Op == OpHash
		from := floats
		if integer || step.Op == OpIntToFloat || step.Op == OpUniform {
			from = integers
		}
		step.Args = [3]int{recent(from), recent(from), recent(from)}
		if step.Op == OpRoundRandom {
			step.Args[1], step.Bits = recent(integers), 1<<rng.IntN(23)-1
		}
		spec.Steps = append(spec.Steps, step)
		define(integer)
	}
	for range 1 + rng.IntN(5) {
		output := LoopOutput{floatTypes()[rng.IntN(3)*rng.IntN(2)], recent(floats)}
		if rng.IntN(8) == 0 {
			output = LoopOutput{tensor.Int32, recent(integers)}
		}
		spec.Outputs = append(spec.Outputs, output)
	}
	return spec
}

// laneAt returns an element as a Loop sees it.
func laneAt(b Buf, i int) float32 {
	if b.DType == tensor.Int32 {
		return math.Float32frombits(uint32(b.Int32s()[i]))
	}
	return b.At(i)
}

// interpretLoop computes one element's values, one op and one lane at a time.
func interpretLoop(s *Set, spec LoopSpec, inputs []Buf, row, col, width int) []float32 {
	values := make([]float32, len(inputs)+len(spec.Steps))
	for i, input := range spec.Inputs {
		values[i] = laneAt(inputs[i], [...]int{Full: row*width + col, PerRow: row, PerColumn: col, Single: 0}[input.Access])
	}
	for i, step := range spec.Steps {
		at := func(arg int) *byte { return firstByte(values[step.Args[arg]:]) }
		switch result := values[len(inputs)+i:]; step.Op {
		case OpConst:
			result[0] = math.Float32frombits(step.Bits)
		case OpRoundRandom:
			result[0] = roundRandom(values[step.Args[0]], values[step.Args[1]], math.Float32frombits(step.Bits))
		default:
			s.vectorOps[step.Op](firstByte(result), at(0), at(1), at(2), 1, 0, 0, 0)
		}
	}
	return values
}

// randomLoopBuffers makes inputs and outputs. Many of the outputs are inputs too.
func randomLoopBuffers(t *testing.T, rng *rand.Rand, spec LoopSpec, rows, width int) (inputs, outputs []Buf) {
	for _, input := range spec.Inputs {
		n := [...]int{Full: rows * width, PerRow: rows, PerColumn: width, Single: 1}[input.Access]
		stored := input.DType
		if stored == tensor.Int32 {
			stored = tensor.Float32
		}
		inputs = append(inputs, Buf{input.DType, randomBuf(t, rng, stored, n).Data})
	}
	partners := rng.Perm(max(len(inputs), len(spec.Outputs)))
	for i, output := range spec.Outputs {
		out := guardedBuf(t, output.DType, rows*width)
		if j := partners[i]; j < len(inputs) && spec.Inputs[j].Access == Full && len(inputs[j].Data) == len(out.Data) {
			out.Data = inputs[j].Data
		}
		outputs = append(outputs, out)
	}
	return inputs, outputs
}

func loopArgs(width int, inputs, outputs []Buf) *LoopArgs {
	args := &LoopArgs{Width: width}
	for _, input := range inputs {
		args.Inputs = append(args.Inputs, input.Data)
	}
	for _, output := range outputs {
		args.Outputs = append(args.Outputs, output.Data)
	}
	return args
}

// runInQuarters cuts the problem at a random point, and passes input 0 as a tile to some of the blocks.
func runInQuarters(t *testing.T, rng *rand.Rand, loop *Loop, args *LoopArgs, rows int) {
	scratch := guardedScratch(t, loop.Scratch())
	width, first := args.Width, view[float32](args.Inputs[0])
	row, col := rng.IntN(rows+1), rng.IntN(width+1)*rng.IntN(2)
	for _, b := range []Block{
		{Rows: row, Cols: col}, {Col: col, Rows: row, Cols: width - col},
		{Row: row, Rows: rows - row, Cols: col}, {Row: row, Col: col, Rows: rows - row, Cols: width - col},
	} {
		blockArgs := *args
		if rng.IntN(2) == 0 && b.Rows*b.Cols > 0 {
			b.TileStride = b.Cols + 3*rng.IntN(2)
			b.Tile = guardedBuf(t, tensor.Float32, (b.Rows-1)*b.TileStride+b.Cols).Float32s()
			for r := range b.Rows {
				copy(b.Tile[r*b.TileStride:][:b.Cols], first[(b.Row+r)*width+b.Col:])
			}
			blockArgs.Inputs = slices.Concat([][]byte{nil}, args.Inputs[1:])
		}
		loop.Run(scratch, &blockArgs, b)
	}
}

func TestRandomLoops(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(5, 5))
		for range 500 {
			spec := randomLoopSpec(rng)
			rows, width := 1+rng.IntN(4), 1+rng.IntN([]int{4, 70, 70, 2*loopStrip + 50}[rng.IntN(4)])
			inputs, outputs := randomLoopBuffers(t, rng, spec, rows, width)
			want := make([][]float32, rows*width)
			for i := range want {
				want[i] = interpretLoop(s, spec, inputs, i/width, i%width, width)
			}
			runInQuarters(t, rng, s.NewLoop(spec), loopArgs(width, inputs, outputs), rows)
			for o, output := range spec.Outputs {
				for i, values := range want {
					if got, want := laneAt(outputs[o], i), roundTo(output.DType, values[output.Value]); !sameFloat(got, want) {
						t.Fatalf("%+v on %d x %d: output %d has %g at %d, want %g", spec, rows, width, o, got, i, want)
					}
				}
			}
		}
	})
}

func TestLoopSwapsAFlatRangeInPlace(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		loop := s.NewLoop(LoopSpec{
			Inputs:  []LoopInput{{tensor.Float32, Full}, {tensor.Float32, Full}},
			Outputs: []LoopOutput{{tensor.Float32, 1}, {tensor.Float32, 0}},
		})
		a, b := []float32{1, 2, 3, 4}, []float32{5, 6, 7, 8}
		both := []Buf{Float32Buf(a), Float32Buf(b)}
		loop.Run(guardedScratch(t, loop.Scratch()), loopArgs(1, both, both), Block{Col: 1, Rows: 1, Cols: 2})
		if got := slices.Concat(a, b); !slices.Equal(got, []float32{1, 6, 7, 4, 5, 2, 3, 8}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestLoopRefusesAShortBuffer(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	loop := Best().NewLoop(gatedSpec(tensor.Float32))
	long, short := guardedBuf(t, tensor.Float32, 20), guardedBuf(t, tensor.Float32, 19)
	loop.Run(guardedScratch(t, loop.Scratch()), loopArgs(10, []Buf{long, long}, []Buf{short}), Block{Rows: 2, Cols: 10})
}

func TestLoopDoesNotAllocate(t *testing.T) {
	loop, x := Best().NewLoop(gatedSpec(tensor.BFloat16)), guardedBuf(t, tensor.BFloat16, 2000)
	scratch, args := guardedScratch(t, loop.Scratch()), loopArgs(1000, []Buf{x, x}, []Buf{x})
	if n := testing.AllocsPerRun(10, func() { loop.Run(scratch, args, Block{Rows: 2, Cols: 1000}) }); n != 0 {
		t.Errorf("%v allocations a run", n)
	}
}

// add appends a step and returns its value.
func (spec *LoopSpec) add(op VectorOp, args ...int) int {
	step := LoopStep{Op: op}
	copy(step.Args[:], args)
	spec.Steps = append(spec.Steps, step)
	return len(spec.Inputs) + len(spec.Steps) - 1
}

// gatedSpec is silu(g) * u.
func gatedSpec(dtype tensor.DType) LoopSpec {
	spec := LoopSpec{Inputs: slices.Repeat([]LoopInput{{dtype, Full}}, 2)}
	spec.Outputs = []LoopOutput{{dtype, spec.add(OpMul, spec.add(OpSilu, 0), 1)}}
	return spec
}

func gatedGradSpec(dtype tensor.DType) LoopSpec {
	const g, u, dy = 0, 1, 2
	spec := LoopSpec{Inputs: slices.Repeat([]LoopInput{{dtype, Full}}, 3)}
	spec.Outputs = []LoopOutput{
		{dtype, spec.add(OpSiluGrad, g, spec.add(OpMul, dy, u))},
		{dtype, spec.add(OpMul, dy, spec.add(OpSilu, g))},
	}
	return spec
}

// adamSpec is AdamW with clipping, on gradients of the given type, that a flag can skip.
func adamSpec(dtype tensor.DType) LoopSpec {
	const p, m, v, g = 0, 1, 2, 3
	const clip, rate1, rate2, correction, epsilon, stepSize, decay, finite = 4, 5, 6, 7, 8, 9, 10, 11
	spec := LoopSpec{Inputs: slices.Concat(slices.Repeat([]LoopInput{{tensor.Float32, Full}}, 3),
		[]LoopInput{{dtype, Full}}, slices.Repeat([]LoopInput{{tensor.Float32, Single}}, 8))}
	lerp := func(from, to, weight int) int {
		return spec.add(OpAdd, from, spec.add(OpMul, weight, spec.add(OpSub, to, from)))
	}
	clipped := spec.add(OpMul, g, clip)
	newM, newV := lerp(m, clipped, rate1), lerp(v, spec.add(OpMul, clipped, clipped), rate2)
	spread := spec.add(OpAdd, spec.add(OpMul, spec.add(OpSqrt, newV), correction), epsilon)
	newP := spec.add(OpSub, spec.add(OpMul, p, decay), spec.add(OpMul, stepSize, spec.add(OpDiv, newM, spread)))
	for old, updated := range []int{newP, newM, newV} {
		spec.Outputs = append(spec.Outputs, LoopOutput{tensor.Float32, spec.add(OpSelect, finite, updated, old)})
	}
	return spec
}

// benchLoop runs spec over n elements in ranges of 64K, with the first outputs in place of the first inputs.
func benchLoop(b *testing.B, spec func(tensor.DType) LoopSpec, n, inPlace int) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		spec, bytes := spec(dtype), 0
		var inputs []Buf
		for _, input := range spec.Inputs {
			inputs = append(inputs, benchBuf(b, input.DType, map[Access]int{Full: n, Single: 1}[input.Access]))
		}
		outputs := slices.Clone(inputs[:inPlace])
		for _, output := range spec.Outputs[inPlace:] {
			outputs = append(outputs, benchBuf(b, output.DType, n))
		}
		for _, buf := range slices.Concat(inputs, outputs) {
			bytes += len(buf.Data)
		}
		loop := s.NewLoop(spec)
		scratch, args := guardedScratch(b, loop.Scratch()), loopArgs(n, inputs, outputs)
		const part = 64 << 10
		start := 0
		// Each run takes the next 16 ranges, which is short, and cold if n is large.
		reportBandwidth(b, bytes/(n/part)*16, func() {
			for range 16 {
				loop.Run(scratch, args, Block{Col: start, Rows: 1, Cols: part})
				start = (start + part) % n
			}
		})
	})
}

// BenchmarkLoopStream is the ceiling for BenchmarkLoopAdamW: the same traffic, and hardly any arithmetic.
func BenchmarkLoopStream(b *testing.B) {
	benchLoop(b, func(dtype tensor.DType) LoopSpec {
		spec := LoopSpec{Inputs: adamSpec(dtype).Inputs[:4]}
		for i := range 3 {
			spec.Outputs = append(spec.Outputs, LoopOutput{tensor.Float32, spec.add(OpAdd, i, 3)})
		}
		return spec
	}, 16<<20, 3)
}

func BenchmarkLoopAdamW(b *testing.B)     { benchLoop(b, adamSpec, 16<<20, 3) }
func BenchmarkLoopGated(b *testing.B)     { benchLoop(b, gatedSpec, 1024*1536, 0) }
func BenchmarkLoopGatedGrad(b *testing.B) { benchLoop(b, gatedGradSpec, 1024*1536, 0) }

// BenchmarkLoopEpilogue adds a bias and a residual to a tile that is in cache.
func BenchmarkLoopEpilogue(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		const rows, cols, width = 96, 192, 576
		spec := LoopSpec{Inputs: []LoopInput{{tensor.Float32, Full}, {tensor.Float32, PerColumn}, {dtype, Full}}}
		spec.Outputs = []LoopOutput{{dtype, spec.add(OpAdd, spec.add(OpAdd, 0, 1), 2)}}
		loop, residual := s.NewLoop(spec), benchBuf(b, dtype, rows*width)
		args := loopArgs(width, []Buf{{}, benchBuf(b, tensor.Float32, width), residual}, []Buf{residual})
		block := Block{Rows: rows, Cols: cols, Tile: benchBuf(b, tensor.Float32, rows*cols).Float32s(), TileStride: cols}
		scratch := guardedScratch(b, loop.Scratch())
		reportBandwidth(b, rows*cols*(4+2*dtype.Size()), func() { loop.Run(scratch, args, block) })
	})
}
