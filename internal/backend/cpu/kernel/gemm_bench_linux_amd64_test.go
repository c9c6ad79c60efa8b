package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// These benchmarks use as many threads as -cpu gives. They report their fastest run,
// because on a shared machine the others measure the neighbours.

// benchmarkClock leaves out the time given to other processes, when there is only one thread.
func benchmarkClock() time.Duration {
	clock, now := int32(unix.CLOCK_MONOTONIC), unix.Timespec{}
	if runtime.GOMAXPROCS(0) == 1 {
		clock = unix.CLOCK_THREAD_CPUTIME_ID
	}
	if err := unix.ClockGettime(clock, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}

// fmaPeak returns one core's multiply-add rate, in floating-point operations a second.
func fmaPeak(s *Set) float64 {
	const rounds = 20000
	best := time.Duration(math.MaxInt64)
	for range 100 {
		start := benchmarkClock()
		s.gemm.spin(rounds)
		best = min(best, benchmarkClock()-start)
	}
	return float64(2*rounds*s.gemm.spinChains*s.gemm.lanes) / best.Seconds()
}

func reportShareOfPeak(b *testing.B, s *Set, flops int, run func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	best := time.Duration(math.MaxInt64)
	for b.Loop() {
		start := benchmarkClock()
		run()
		best = min(best, benchmarkClock()-start)
	}
	rate := float64(flops) / best.Seconds()
	b.ReportMetric(rate/1e9, "GFLOP/s")
	b.ReportMetric(100*rate/fmaPeak(s)/float64(runtime.GOMAXPROCS(0)), "%peak")
}

// arenaMemory returns memory like the back end's: page-aligned, and in huge pages where allowed.
func arenaMemory(b *testing.B, size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		b.Fatal(err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Small pages are only slower.
	b.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}

// rotatingBufs returns a function that cycles through enough random buffers to fill total bytes.
func rotatingBufs(b *testing.B, dtype tensor.DType, n, total int) func() Buf {
	copies := max(1, arith.CeilDiv(total, n*dtype.Size()))
	all := Buf{dtype, arenaMemory(b, copies*n*dtype.Size())}
	pattern := randomBuf(b, rand.New(rand.NewPCG(7, 8)), dtype, 10007).Data
	for rest := all.Data; len(rest) > 0; {
		rest = rest[copy(rest, pattern):]
	}
	turn := 0
	return func() Buf {
		turn = (turn + 1) % copies
		return all.Slice(turn*n, (turn+1)*n)
	}
}

// benchmarkLinear times one of a linear layer's three products, with weights that come from DRAM.
func benchmarkLinear(b *testing.B, s *Set, dtype tensor.DType, pass string, tokens, in, out int) {
	const beyondCaches = 64 << 20
	weights := rotatingBufs(b, tensor.Float32, in*out, beyondCaches)
	x := Operand{Buf: rotatingBufs(b, dtype, tokens*in, 0)(), Stride: in}
	dy := Operand{Buf: rotatingBufs(b, dtype, tokens*out, 0)(), Stride: out}
	w := Operand{Stride: in, Round: dtype}
	args := map[string]*MatMulArgs{
		"y":  {M: tokens, N: out, K: in, A: x, B: w.transpose()},
		"dx": {M: tokens, N: in, K: out, A: dy, B: w},
		"dW": {M: out, N: in, K: tokens, A: dy.transpose(), B: x},
	}[pass]
	args.Out, args.OutStride = rotatingBufs(b, tensor.Float32, args.M*args.N, 0)().Float32s(), args.N
	p := newPool(b, runtime.GOMAXPROCS(0))
	scratch := arenaMemory(b, s.MatMulScratch(args, p.Threads()))
	reportShareOfPeak(b, s, 2*tokens*in*out, func() {
		if pass == "dW" {
			args.Out = weights().Float32s()
			args.Addend = args.Out
		} else {
			args.B.Buf = weights()
		}
		s.MatMul(p, scratch, args)
	})
}

func eachVectorLevel(b *testing.B, benchmark func(b *testing.B, s *Set, dtype tensor.DType)) {
	for _, level := range Levels()[1:] {
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
			b.Run(fmt.Sprint(level, "/", dtype), func(b *testing.B) { benchmark(b, New(level), dtype) })
		}
	}
}

func BenchmarkMatMul(b *testing.B) {
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for _, shape := range [][3]int{
			{1024, 576, 576}, {1024, 576, 192}, {1024, 576, 1536}, {1024, 1536, 576}, {512, 576, 1536},
			{130, 576, 1536}, {256, 576, 49152}, {512, 2048, 8192}, {512, 4096, 14336}, {1024, 576, 16}, {1024, 16, 576},
		} {
			for _, pass := range []string{"y", "dx", "dW"} {
				b.Run(fmt.Sprintf("%dx%dx%d/%s", shape[0], shape[1], shape[2], pass), func(b *testing.B) {
					benchmarkLinear(b, s, dtype, pass, shape[0], shape[1], shape[2])
				})
			}
		}
	})
}

// BenchmarkAttention counts only the pairs on or below the diagonal: two products forward, five back.
func BenchmarkAttention(b *testing.B) {
	eachVectorLevel(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		for _, shape := range []attentionShape{
			{[]int{512, 512}, 9, 3, 64, 0}, {[]int{130, 90, 170, 110}, 9, 3, 64, 0},
			{[]int{4096}, 9, 3, 64, 0}, {[]int{1024}, 32, 8, 128, 0},
		} {
			timeAttention(b, s, fmt.Sprintf("%dx%dx%d", shape.documents[0], shape.heads, shape.headDim), shape.inputs(b, dtype))
		}
		// A prompt of 384 tokens with two answers of 64, as two documents and as one with a branch.
		timeAttention(b, s, "pair/apart", attentionShape{[]int{448, 448}, 9, 3, 64, 0}.inputs(b, dtype))
		shared := attentionShape{[]int{512}, 9, 3, 64, 0}.inputs(b, dtype)
		timeAttention(b, s, "pair/shared", withBranches(shared, map[int]int32{448: 384}))
	})
}

func timeAttention(b *testing.B, s *Set, name string, inputs AttentionArgs) {
	flops := 0
	for _, position := range inputs.Positions {
		flops += 2 * int(position+1) * inputs.Heads * inputs.HeadDim
	}
	timed := func(products int, kernel func(*Set, *pool.Pool, []byte, *AttentionArgs)) func(*testing.B) {
		return func(b *testing.B) {
			a, p := withAttentionOutputs(b, inputs), newPool(b, runtime.GOMAXPROCS(0))
			for _, buf := range []*Buf{&a.Q, &a.K, &a.V, &a.Out, &a.DOut, &a.DQ, &a.DK, &a.DV} {
				buf.Data = append(arenaMemory(b, len(buf.Data))[:0], buf.Data...)
			}
			scratch := arenaMemory(b, s.AttentionGradScratch(a, p.Threads()))
			s.Attention(p, scratch, a)
			reportShareOfPeak(b, s, products*flops, func() { kernel(s, p, scratch, a) })
		}
	}
	b.Run(name+"/forward", timed(2, (*Set).Attention))
	b.Run(name+"/backward", timed(5, (*Set).AttentionGrad))
}
