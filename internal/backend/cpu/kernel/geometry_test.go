package kernel

import (
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// withGeometry returns plain routines that work in a level's sizes, which any CPU can run.
func withGeometry(level Level) *Set {
	s := New(Plain)
	s.gemm.geometry = level.geometry()
	s.gemm.multiply = plainInPanels(s.gemm.panel)
	return s
}

// eachGeometry tests the sizes of every level, whatever the CPU.
func eachGeometry(t *testing.T, test func(t *testing.T, s *Set)) {
	for level, name := range levelNames() {
		t.Run(name, func(t *testing.T) { test(t, withGeometry(Level(level))) })
	}
}

// plainInPanels returns multiplyPlain for a B whose panels have another width.
func plainInPanels(panel int) func(product) {
	from := func(values []float32, i int) []float32 { return values[min(i, len(values)):] }
	return func(p product) {
		for col := 0; col < p.n; col += panel {
			part := p
			part.n = min(panel, p.n-col)
			part.b, part.bPanel = from(p.b, col/panel*p.bPanel), plainPanel
			part.start, part.addend, part.out = from(p.start, col), from(p.addend, col), p.out[col:]
			multiplyPlain(part)
		}
	}
}

func TestGeometriesHoldWholePanelsAndVectors(t *testing.T) {
	eachGeometry(t, func(t *testing.T, s *Set) {
		g := s.gemm.geometry
		if g.width%g.panel != 0 || g.panel%g.lanes != 0 || g.depth%depthUnit != 0 || attentionBlock%g.panel != 0 {
			t.Errorf("%+v", g)
		}
	})
}

func TestPackingPadsToTheGeometrysVectors(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		if want := s.Level().geometry(); s.gemm.geometry != want || s.pack.lanes != want.lanes {
			t.Errorf("products work in %+v and packing in %d lanes, want %+v", s.gemm.geometry, s.pack.lanes, want)
		}
	})
}

func TestMatMulScratchCoversSmallerSizes(t *testing.T) {
	eachGeometry(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(3, 4))
		for range 5000 {
			limit, threads := 2<<rng.IntN(17), 1+rng.IntN(64)
			large := MatMulArgs{M: rng.IntN(limit), N: rng.IntN(limit), K: rng.IntN(limit)}
			small := MatMulArgs{M: rng.IntN(large.M + 1), N: rng.IntN(large.N + 1), K: rng.IntN(large.K + 1)}
			for range rng.IntN(3) {
				k := rng.IntN(limit)
				large.More, small.More = append(large.More, Term{K: k}), append(small.More, Term{K: rng.IntN(k + 1)})
			}
			need, less := s.MatMulScratch(&large, threads), s.MatMulScratch(&small, threads)
			if need < less || need > 72<<20 {
				t.Fatalf("%d threads: %d bytes for %dx%dx%d, and %d for a smaller product",
					threads, need, large.M, large.N, large.K, less)
			}
		}
	})
}

// scratchNeeds returns the scratch of the kernels that are built on products, by name.
func scratchNeeds(s *Set, tokens, width, vocab, threads int) map[string]int {
	half := Buf{DType: tensor.BFloat16}
	loss := LossArgs{Rows: tokens, Width: width, Vocab: vocab, X: half, DX: half, WantDX: true, WantDWeight: true}
	whole := AttentionArgs{Tokens: tokens, Heads: 4, KVHeads: 2, HeadDim: width}
	paged := PagedAttentionArgs{Tokens: tokens, Heads: 4, KVHeads: 2, HeadDim: width, ValueDim: width}
	paged.Pages = Pages{Size: 16, Width: vocab}
	return map[string]int{
		"Loss":           s.LossScratch(&loss, threads),
		"Attention":      s.AttentionScratch(&whole, threads),
		"AttentionGrad":  s.AttentionGradScratch(&whole, threads),
		"PagedAttention": s.PagedAttentionScratch(&paged, threads),
	}
}

func TestScratchBuiltOnProductsCoversSmallerSizes(t *testing.T) {
	eachGeometry(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(5, 6))
		for range 2000 {
			tokens, width, vocab, threads := anySize(rng, 13), anySize(rng, 12), anySize(rng, 17), anySize(rng, 7)
			smaller := scratchNeeds(s, 1+rng.IntN(tokens), 1+rng.IntN(width), 1+rng.IntN(vocab), threads)
			for name, need := range scratchNeeds(s, tokens, width, vocab, threads) {
				if need < smaller[name] {
					t.Fatalf("%s on %d threads: %d bytes for sizes %d, %d and %d, and %d for smaller ones",
						name, threads, need, tokens, width, vocab, smaller[name])
				}
			}
		}
	})
}

// anySize returns a number from 1 to 1<<bits, small ones as often as large.
func anySize(rng *rand.Rand, bits int) int { return 1 + rng.IntN(2<<rng.IntN(bits)) }
