package kernel

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// referenceRope is x*cos + rotate_half(x)*sin, rounded as separate float32 operations would round it.
func referenceRope(t *testing.T, a *RopeArgs) Buf {
	out, pairs := guardedBuf(t, a.Out.DType, a.X.Len()), a.pairs()
	for i := range a.X.Len() {
		element := i%a.HeadDim - a.Before
		if element < 0 || element >= 2*pairs {
			out.SetAt(i, a.X.At(i))
			continue
		}
		pair, isFirst, apart := element%pairs, element < pairs, pairs
		if a.Adjacent {
			pair, isFirst, apart = element/2, element%2 == 0, 1
		}
		var rotated float32
		if isFirst {
			rotated = -a.X.At(i + apart)
		} else {
			rotated = a.X.At(i - apart)
		}
		if a.Inverse {
			rotated = -rotated
		}
		angle := i/(a.Heads*a.HeadDim)*pairs + pair
		out.SetAt(i, float32(a.X.At(i)*a.Cos[angle])+float32(rotated*a.Sin[angle]))
	}
	return out
}

func TestRope(t *testing.T) {
	pools := threadCounts(t)
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(9, 9))
		for _, size := range [][5]int{
			{0, 2, 8}, {3, 0, 8}, {1, 1, 2}, {5, 3, 14}, {4, 2, 64}, {170, 3, 82}, {5, 3, 47, 3, 6}, {4, 2, 64, 0, 48},
		} {
			for i, dtype := range append(floatTypes(), floatTypes()...) {
				n, angles := size[0]*size[1]*size[2], size[0]*(size[2]-size[3]-size[4])/2
				a := &RopeArgs{
					Tokens: size[0], Heads: size[1], HeadDim: size[2], Before: size[3], After: size[4],
					Inverse: i%2 == 0, Adjacent: i < len(floatTypes()),
					X: randomBuf(t, rng, dtype, n), Out: guardedBuf(t, dtype, n),
					Cos: randomBuf(t, rng, tensor.Float32, angles).Float32s(),
					Sin: randomBuf(t, rng, tensor.Float32, angles).Float32s(),
				}
				run := func(p *pool.Pool) { s.Rope(p, guardedScratch(t, s.RopeScratch(a, p.Threads())), a) }
				want, apart := referenceRope(t, a), a.Out
				runOnEach(t, pools, run, apart)
				a.Out = a.X
				run(pools[1])
				if !bytes.Equal(apart.Data, want.Data) || !bytes.Equal(a.Out.Data, want.Data) {
					t.Fatalf("%v of %v, inverse %v, adjacent %v: wrong bits", size, dtype, a.Inverse, a.Adjacent)
				}
			}
		}
	})
}

func BenchmarkRope(b *testing.B) {
	benchVectorLevels(b, func(b *testing.B, s *Set, dtype tensor.DType) {
		const tokens, heads, headDim = 1024, 9, 64
		angles := benchBuf(b, tensor.Float32, tokens*headDim/2).Float32s()
		x, out := benchBuf(b, dtype, tokens*heads*headDim), benchBuf(b, dtype, tokens*heads*headDim)
		args := &RopeArgs{Tokens: tokens, Heads: heads, HeadDim: headDim, X: x, Out: out, Cos: angles, Sin: angles}
		p, scratch := newPool(b, 1), guardedScratch(b, s.RopeScratch(args, 1))
		reportBandwidth(b, 2*len(x.Data), func() { s.Rope(p, scratch, args) })
	})
}
