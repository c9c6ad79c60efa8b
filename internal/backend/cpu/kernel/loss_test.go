package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// randomLossArgs asks for everything. Its weight is float32, and rounded to dtype on the way.
func randomLossArgs(t *testing.T, rng *rand.Rand, dtype tensor.DType, rows, width, vocab int) *LossArgs {
	random := func(n int) []float32 { return randomBuf(t, rng, tensor.Float32, n).Float32s() }
	a := &LossArgs{
		Rows: rows, Width: width, Vocab: vocab, Stats: true, WantDX: true, WantDWeight: true,
		X: randomBuf(t, rng, dtype, rows*width), DX: guardedBuf(t, dtype, rows*width),
		Weight:    Operand{Buf: Float32Buf(random(vocab * width)), Stride: width, Round: dtype},
		LogSumExp: random(rows), Picked: random(rows), DLogSumExp: random(rows), DPicked: random(rows),
		DWeight: random(vocab * width),
	}
	for range rows {
		a.Labels = append(a.Labels, int32(rng.IntN(vocab+2)-1))
	}
	return a
}

type lossResults struct {
	logSumExp, picked, dx, dWeight []float64
	dxMass, dWeightMass            []float64 // the sums of the terms' magnitudes, to which errors are proportional
}

func referenceLoss(a *LossArgs) lossResults {
	zeros := func(n int) []float64 { return make([]float64, n) }
	r := lossResults{
		zeros(a.Rows), zeros(a.Rows), zeros(a.Rows * a.Width), zeros(a.Vocab * a.Width),
		zeros(a.Rows * a.Width), zeros(a.Vocab * a.Width),
	}
	for i, addend := range a.DWeightAddend {
		r.dWeight[i], r.dWeightMass[i] = float64(addend), math.Abs(float64(addend))
	}
	weight := func(word, i int) float64 { return float64(roundTo(a.Weight.Round, a.Weight.At(word*a.Width+i))) }
	for row := range a.Rows {
		x := func(i int) float64 { return float64(a.X.At(row*a.Width + i)) }
		logits, total := zeros(a.Vocab), 0.0
		for word := range logits {
			for i := range a.Width {
				logits[word] += x(i) * weight(word, i)
			}
			total += math.Exp(logits[word])
		}
		r.logSumExp[row] = math.Log(total)
		for word, logit := range logits {
			d := float64(a.DLogSumExp[row]) * math.Exp(logit) / total
			mass := math.Abs(d)
			if word == int(a.Labels[row]) {
				r.picked[row] = logit
				d, mass = d+float64(a.DPicked[row]), mass+math.Abs(float64(a.DPicked[row]))
			}
			for i := range a.Width {
				r.dx[row*a.Width+i] += d * weight(word, i)
				r.dxMass[row*a.Width+i] += mass * math.Abs(weight(word, i))
				r.dWeight[word*a.Width+i] += d * x(i)
				r.dWeightMass[word*a.Width+i] += mass * math.Abs(x(i))
			}
		}
	}
	return r
}

func checkLoss(t *testing.T, a *LossArgs, want lossResults) {
	t.Helper()
	checkRounded(t, "LogSumExp", Float32Buf(a.LogSumExp), want.logSumExp, 5e-6)
	checkRounded(t, "Picked", Float32Buf(a.Picked), want.picked, 5e-6)
	// Each gradient of a logit is rounded to X's type, and in float16 the small ones are subnormal.
	relative := map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.BFloat16: 0x1p-8, tensor.Float16: 0x1p-11}[a.X.DType]
	absolute := map[tensor.DType]float64{tensor.Float16: 5e-6}[a.X.DType] + 1e-15
	for i := range want.dx {
		checkRounded(t, "DX", a.DX.From(i), want.dx[i:i+1], absolute+relative*want.dxMass[i])
	}
	for i := range want.dWeight {
		checkRounded(t, "DWeight", Float32Buf(a.DWeight[i:]), want.dWeight[i:i+1], absolute+relative*want.dWeightMass[i])
	}
}

func runLoss(t *testing.T, s *Set, p *pool.Pool, a *LossArgs) {
	s.Loss(p, guardedScratch(t, s.LossScratch(a, p.Threads())), a)
}

func TestLoss(t *testing.T) {
	pools := threadCounts(t)
	sizes := [][3]int{
		{0, 3, 5}, {4, 0, 5}, {4, 3, 0}, {1, 1, 1}, {7, 13, 67}, {19, 3, 2083}, {2*lossChunkMaxRows + 3, 3, 21},
	}
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(10, 10))
		for _, size := range sizes {
			for _, dtype := range floatTypes() {
				a := randomLossArgs(t, rng, dtype, size[0], size[1], size[2])
				runOnEach(t, pools, func(p *pool.Pool) { runLoss(t, s, p, a) },
					Float32Buf(a.LogSumExp), Float32Buf(a.Picked), a.DX, Float32Buf(a.DWeight))
				checkLoss(t, a, referenceLoss(a))

				// The same in three calls, this time adding to DWeight in place.
				a.DWeightAddend = a.DWeight
				want := referenceLoss(a)
				clear(a.LogSumExp)
				clear(a.DX.Data)
				for call := range 3 {
					a.Stats, a.WantDX, a.WantDWeight = call == 0, call == 1, call == 2
					runLoss(t, s, pools[1], a)
				}
				checkLoss(t, a, want)
			}
		}
	})
}

func TestLossRoundsTheGradientOfTheLogits(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		a := randomLossArgs(t, rand.New(rand.NewPCG(11, 11)), tensor.BFloat16, 1, 1, 1)
		a.X.SetAt(0, 1)
		a.Labels[0], a.DLogSumExp[0], a.DPicked[0] = 0, 1, 0x1p-10
		runLoss(t, s, newPool(t, 1), a)
		if a.DWeight[0] != 1 {
			t.Errorf("DWeight is %g, want 1", a.DWeight[0])
		}
	})
}

func TestLossAtExtremeLogits(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	eachLevel(t, func(t *testing.T, s *Set) {
		for _, c := range []struct {
			logits    []float32
			logSumExp float32
			softmax   []float32
		}{
			{[]float32{1e30, 0, -inf}, 1e30, []float32{1, 0, 0}},
			{[]float32{-1000, -1080, -1095}, -1000, []float32{1, 0, 0}},
			{[]float32{-inf, -inf}, -inf, nil},
			{[]float32{1, inf}, inf, nil},
			{[]float32{1, nan, 2}, nan, []float32{nan, nan, nan}},
		} {
			a := randomLossArgs(t, rand.New(rand.NewPCG(12, 12)), tensor.Float32, 1, 1, len(c.logits))
			a.Weight.Buf = Float32Buf(c.logits)
			a.X.SetAt(0, 1)
			a.DLogSumExp[0], a.DPicked[0] = 1, 0
			runLoss(t, s, newPool(t, 1), a)
			wrongSoftmax := c.softmax != nil && !slices.EqualFunc(a.DWeight, c.softmax, sameFloat)
			if !sameFloat(a.LogSumExp[0], c.logSumExp) || wrongSoftmax {
				t.Errorf("logits %v give LogSumExp %g and softmax %v", c.logits, a.LogSumExp[0], a.DWeight)
			}
		}
	})
}

func TestLossChunksAreBoundedAndFitLargerScratch(t *testing.T) {
	rng := rand.New(rand.NewPCG(13, 13))
	for range 2000 {
		large := LossArgs{Rows: 1 + rng.IntN(5000), Vocab: 1 + rng.IntN(300000)}
		small := LossArgs{Rows: rng.IntN(large.Rows + 1), Vocab: rng.IntN(large.Vocab + 1)}
		room, _ := large.scratchLayout()
		own, _ := small.scratchLayout()
		need := 4 * small.chunkRows() * paddedStride(small.Vocab)
		if need > own || own > room || need > lossChunkBytes && small.chunkRows() > lossChunkMinRows {
			t.Fatalf("%d x %d needs %d bytes, and has %d of %d", small.Rows, small.Vocab, need, own, room)
		}
	}
}

// BenchmarkLossSoftmax is what Loss does between its matrix products.
func BenchmarkLossSoftmax(b *testing.B) {
	const rows, vocab = 256, 49152
	for _, level := range Levels() {
		b.Run(level.String(), func(b *testing.B) {
			s, ones := New(level), slices.Repeat([]float32{1}, rows)
			logits := benchBuf(b, tensor.Float32, rows*vocab).Float32s()
			args := &LossArgs{
				Stats: true, WantDX: true, Labels: make([]int32, rows), DLogSumExp: ones, DPicked: ones,
				LogSumExp: make([]float32, rows), Picked: make([]float32, rows),
			}
			reportBandwidth(b, 2*4*len(logits), func() {
				for row := range rows {
					s.softmaxRow(args, row, logits[row*vocab:][:vocab])
				}
			})
		})
	}
}

func BenchmarkLoss(b *testing.B) {
	const rows, width, vocab = 1024, 576, 49152
	floats := func(n int) []float32 { return benchBuf(b, tensor.Float32, n).Float32s() }
	args := &LossArgs{
		Rows: rows, Width: width, Vocab: vocab, Stats: true, WantDX: true, WantDWeight: true,
		X: Float32Buf(floats(rows * width)), Weight: Operand{Buf: Float32Buf(floats(vocab * width)), Stride: width},
		Labels: make([]int32, rows), LogSumExp: floats(rows), Picked: floats(rows),
		DLogSumExp: floats(rows), DPicked: floats(rows), DX: Float32Buf(floats(rows * width)), DWeight: floats(vocab * width),
	}
	s, p := Best(), newPool(b, 1)
	scratch := guardedScratch(b, s.LossScratch(args, 1))
	for b.Loop() {
		s.Loss(p, scratch, args)
	}
	b.ReportMetric(6.0*rows*width*vocab*float64(b.N)/b.Elapsed().Seconds()/1e9, "GFLOP/s")
}
