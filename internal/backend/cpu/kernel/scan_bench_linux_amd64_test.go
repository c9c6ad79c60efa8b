package kernel

import (
	"testing"

	"github.com/shoal/shoal/tensor"
)

// BenchmarkScan has the heads of Qwen3.5-0.8B and of a Mamba-2 mixer. It counts only the products with the state, and twice
// as many for the gradient.
func BenchmarkScan(b *testing.B) {
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for name, shape := range map[string]ScanArgs{
			"delta": {Heads: 16, KeyHeads: 16, KeyDim: 128, ValueDim: 128, Delta: true},
			"mamba": {Heads: 48, KeyHeads: 1, KeyDim: 128, ValueDim: 64},
		} {
			b.Run(name, func(b *testing.B) {
				a, _ := withScanOutputs(b, scanCase{shape: shape, dtype: dtype, documents: []int{512, 512}, decay: 0.5}.inputs(b))
				moveToArena(b, &a.Q, &a.K, &a.V, &a.Out, &a.DOut, &a.DQ, &a.DK, &a.DV)
				p, scratch, flops := newPool(b, 1), arenaMemory(b, s.ScanGradScratch(a, 1)), 4*a.V.Len()*a.KeyDim
				if a.Delta {
					flops += flops / 2
				}
				b.Run("forward", func(b *testing.B) { reportShareOfPeak(b, s, flops, func() { s.Scan(p, scratch, a) }) })
				b.Run("backward", func(b *testing.B) { reportShareOfPeak(b, s, 2*flops, func() { s.ScanGrad(p, scratch, a) }) })
			})
		}
	})
}

func BenchmarkConv(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		a := randomConvArgs(b, dtype, 6144, 4, true, 512, 512)
		moveToArena(b, &a.X, &a.Out, &a.DOut, &a.DX)
		p, scratch := newPool(b, 1), guardedScratch(b, s.ConvGradScratch(a, 1))
		b.Run("forward", func(b *testing.B) { reportBandwidth(b, 2*len(a.X.Data), func() { s.Conv(p, scratch, a) }) })
		b.Run("backward", func(b *testing.B) { reportBandwidth(b, 3*len(a.X.Data), func() { s.ConvGrad(p, scratch, a) }) })
	})
}

func moveToArena(b *testing.B, buffers ...*Buf) {
	for _, buffer := range buffers {
		buffer.Data = append(arenaMemory(b, len(buffer.Data))[:0], buffer.Data...)
	}
}
