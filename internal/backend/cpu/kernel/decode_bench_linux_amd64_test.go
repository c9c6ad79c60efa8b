package kernel

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// reportEach reports the mean time of the parts of a run.
func reportEach(b *testing.B, parts int, unit string, run func(part int)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	run(0) // touches the memory
	start := benchmarkClock()
	for b.Loop() {
		for part := range parts {
			run(part)
		}
	}
	b.ReportMetric(float64((benchmarkClock()-start).Microseconds())/float64(b.N*parts), "µs/"+unit)
}

// BenchmarkPagedAttention has the heads of SmolLM2-135M, and goes through the caches of its 30 layers.
func BenchmarkPagedAttention(b *testing.B) {
	const heads, kvHeads, size, pageSize, layers = 9, 3, 64, 16, 30
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for _, c := range []struct{ sequences, tokens, context int }{{1, 1, 200}, {1, 1, 4096}, {32, 32, 200}, {1, 256, 1024}} {
			b.Run(fmt.Sprintf("%+v", c), func(b *testing.B) {
				rng := rand.New(rand.NewPCG(1, 2))
				pages := Pages{Size: pageSize, Width: arith.CeilDiv(c.context, pageSize), Sequences: c.sequences}
				for _, page := range rng.Perm(pages.Width * c.sequences) {
					pages.Table = append(pages.Table, int32(page))
				}
				random := func(heads int) Buf { return randomBuf(b, rng, dtype, c.tokens*heads*size) }
				a := PagedAttentionArgs{
					Tokens: c.tokens, Heads: heads, KVHeads: kvHeads, HeadDim: size, ValueDim: size, Scale: 0.125, Pages: pages,
					Q: random(heads), K: random(kvHeads), V: random(kvHeads), Out: random(heads),
				}
				for token := range c.tokens {
					a.Positions = append(a.Positions, int32(c.context-1-(c.tokens-1-token)/c.sequences))
				}
				p, layer := newPool(b, runtime.GOMAXPROCS(0)), len(pages.Table)*pageSize*kvHeads*size
				caches := Buf{dtype, arenaMemory(b, 2*layers*layer*dtype.Size())}
				clear(caches.Data)
				scratch := arenaMemory(b, s.PagedAttentionScratch(&a, p.Threads()))
				reportEach(b, layers, "layer", func(i int) {
					a.Keys, a.Values = caches.From(2*i*layer), caches.From((2*i+1)*layer)
					s.PagedAttention(p, scratch, &a)
				})
			})
		}
	})
}

// BenchmarkSlottedScan has the heads of Qwen3.5-0.8B.
func BenchmarkSlottedScan(b *testing.B) {
	const tokens = 32
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for _, sequences := range []int{1, tokens} {
			b.Run(fmt.Sprint(sequences, " sequences"), func(b *testing.B) {
				shape := ScanArgs{Heads: 16, KeyHeads: 16, KeyDim: 128, ValueDim: 128, Delta: true}
				inputs, _ := withScanOutputs(b, scanCase{shape: shape, dtype: dtype, documents: []int{tokens}, decay: 0.5}.inputs(b))
				a := &SlottedScanArgs{ScanArgs: *inputs, Slots: inputs.Positions[:sequences]}
				a.States = view[float32](arenaMemory(b, 4*sequences*a.Heads*a.KeyDim*a.ValueDim))
				p := newPool(b, runtime.GOMAXPROCS(0))
				scratch := arenaMemory(b, s.SlottedScanScratch(a, p.Threads()))
				reportEach(b, 1, "layer", func(int) { s.SlottedScan(p, scratch, a) })
			})
		}
	})
}

func BenchmarkSample(b *testing.B) {
	s, p := Best(), newPool(b, 1)
	for _, vocabulary := range []int{49152, 262144} {
		for _, c := range []struct{ temperature, k, p float32 }{{0, 0, 1}, {1, 0, 1}, {1, 0, 0.9}, {0.7, 50, 0.9}} {
			b.Run(fmt.Sprintf("%d/%+v", vocabulary, c), func(b *testing.B) {
				a := randomSampling(rand.New(rand.NewPCG(1, 2)), 1, vocabulary)
				a.Temperature[0], a.TopK[0], a.TopP[0], a.MinP[0], a.Top[0] = c.temperature, int32(c.k), c.p, 0, 0
				scratch := arenaMemory(b, s.SampleScratch(a, 1))
				reportEach(b, 1, "row", func(int) {
					a.Keys[0]++
					s.Sample(p, scratch, a)
				})
			})
		}
	}
}
