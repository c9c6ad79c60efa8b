package kernel

import (
	"fmt"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// streamedWeights returns a function that cycles through more weights of one kind than the caches hold.
func streamedWeights(b *testing.B, kind string, in, out int) func() Operand {
	const beyondCaches = 128 << 20
	o, dtype, elements := Operand{Stride: in, Transposed: true}, tensor.BFloat16, in*out
	switch kind {
	case "f32":
		dtype = tensor.Float32
	case "f16":
		dtype = tensor.Float16
	case "masters":
		dtype, o.Round = tensor.Float32, tensor.BFloat16
	case "bf16-in-out":
		o.Stride, o.Transposed = out, false
	case "nf4", "int8":
		o.Format, o.Round = map[string]tensor.Quantization{"nf4": tensor.NF4, "int8": tensor.Int8}[kind], tensor.BFloat16
		o.Scales = rotatingBufs(b, tensor.Float32, out*o.Format.Blocks(in), 0)().Float32s()
		elements = out * quant.CodeBytes(o.Format, in) / dtype.Size()
	}
	next := rotatingBufs(b, dtype, elements, beyondCaches)
	return func() Operand {
		if o.Buf = next(); o.Format != 0 {
			o.DType = tensor.Uint8
		}
		return o
	}
}

// benchmarkFewRows reports the time for each weight, over runs of products like those of a decoding step.
func benchmarkFewRows(b *testing.B, s *Set, kind string, weights func() Operand, rows, in, out int) {
	dtype := map[string]tensor.DType{"f32": tensor.Float32, "f16": tensor.Float16}[kind]
	if dtype == 0 {
		dtype = tensor.BFloat16
	}
	args := &MatMulArgs{M: rows, N: out, K: in, A: Operand{Buf: rotatingBufs(b, dtype, rows*in, 0)(), Stride: in}}
	args.Out, args.OutStride = make([]float32, rows*out), out
	p := newPool(b, runtime.GOMAXPROCS(0))
	scratch, run := arenaMemory(b, s.MatMulScratch(args, p.Threads())), 1+2<<20/(in*out)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	best := time.Duration(math.MaxInt64)
	for b.Loop() {
		start := benchmarkClock()
		for range run {
			args.B = weights()
			s.MatMul(p, scratch, args)
		}
		best = min(best, benchmarkClock()-start)
	}
	b.ReportMetric(float64(run*in*out)/best.Seconds()/1e9, "Gweights/s")
}

func BenchmarkFewRows(b *testing.B) {
	for _, kind := range []string{"bf16", "f32", "f16", "masters", "nf4", "int8", "bf16-in-out"} {
		for _, shape := range [][2]int{{576, 192}, {576, 576}, {576, 1536}, {1536, 576}, {4096, 4096}} {
			b.Run(fmt.Sprintf("%s/%dx%d", kind, shape[0], shape[1]), func(b *testing.B) {
				weights := streamedWeights(b, kind, shape[0], shape[1])
				for _, level := range Levels()[1:] {
					for _, rows := range []int{1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 65} {
						b.Run(fmt.Sprint(level, "/", rows), func(b *testing.B) {
							benchmarkFewRows(b, New(level), kind, weights, rows, shape[0], shape[1])
						})
					}
				}
			})
		}
	}
}
