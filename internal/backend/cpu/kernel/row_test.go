package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// randomSum returns a product of stored rows of A, with a term for each depth. Unless its weights lie both ways, their
// stored rows run along k.
func randomSum(t *testing.T, rng *rand.Rand, rows, cols int, depths []int, bothWays bool) MatMulArgs {
	var terms []Term
	halves := rng.IntN(len(depths) + 1)
	for i, k := range depths {
		term := Term{K: k, A: randomOperand(t, rng, 0, 0, i < halves)}
		term.A.Buf, term.A.Stride, term.A.Transposed = randomBuf(t, rng, term.A.DType, rows*k), k, false
		for term.B.Stride == 0 || !bothWays && !term.B.Transposed {
			term.B, _ = randomWeights(t, rng, k, cols, i < halves)
		}
		// Pairs take these for zeros, so every routine must agree on where it uses pairs.
		for at := range k {
			term.A.SetAt((rows-1)*k+at, 0x1p-128*float32(rng.NormFloat64()))
		}
		terms = append(terms, term)
	}
	return MatMulArgs{M: rows, N: cols, K: terms[0].K, A: terms[0].A, B: terms[0].B, More: terms[1:], OutStride: cols}
}

// lastRows multiplies only the last rows of a product, in the scratch of the whole.
func lastRows(t *testing.T, s *Set, p *pool.Pool, scratch []byte, args MatMulArgs, rows int) []float32 {
	args.A, args.More = args.A.fromRow(args.M-rows), slices.Clone(args.More)
	for i := range args.More {
		args.More[i].A = args.More[i].A.fromRow(args.M - rows)
	}
	args.M, args.Out = rows, guardedBuf(t, tensor.Float32, rows*args.N).Float32s()
	s.MatMul(p, scratch[:s.MatMulScratch(&args, p.Threads())], &args)
	return args.Out
}

func TestRowsKeepTheirBitsAmongAnyNumberOfOthers(t *testing.T) {
	const all = maxSpreadRows + 1
	rng := rand.New(rand.NewPCG(1, 2))
	shapes := [][]int{{1, 1}, {6200, 2}, {800, 33}, {14, 1024}, {13, 2048}, {5, 4200, 8}, {33, 2112}} // N, and each K
	for range 16 {
		ragged := []int{1 + rng.IntN(100), 1 + rng.IntN(200), 1 + rng.IntN(70)}[:2+rng.IntN(2)]
		streamed := []int{32 + rng.IntN(50), 128 + 32*rng.IntN(2), 128}
		shapes = append(shapes, ragged, streamed)
	}
	pools := []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 5)}
	sameBits := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }
	for i, shape := range shapes {
		args := randomSum(t, rng, all, shape[0], shape[1:], i%3 == 2)
		for _, level := range Levels()[min(1, len(Levels())-1):] {
			s := New(level)
			scratch := guardedScratch(t, s.MatMulScratch(&args, pools[2].Threads()))
			want := lastRows(t, s, pools[0], scratch, args, all)
			for _, rows := range []int{1, 2, 3 + rng.IntN(2), 5 + rng.IntN(4), 9 + rng.IntN(8), 17 + rng.IntN(48)} {
				p := pools[rng.IntN(len(pools))]
				if got := lastRows(t, s, p, scratch, args, rows); !slices.EqualFunc(got, want[(all-rows)*args.N:], sameBits) {
					t.Errorf("%v at level %v: %d rows on %d threads have other bits", shape, level, rows, p.Threads())
				}
			}
		}
	}
}

func TestFewRowsAllocateNothing(t *testing.T) {
	s, p := Best(), newPool(t, 2)
	args := randomSum(t, rand.New(rand.NewPCG(3, 4)), 3, 200, []int{200, 8}, false)
	if !s.hasFewRows(&args) {
		t.Skip("this level packs every product")
	}
	args.Out = make([]float32, args.M*args.N)
	scratch := guardedScratch(t, s.MatMulScratch(&args, p.Threads()))
	if allocations := testing.AllocsPerRun(20, func() { s.MatMul(p, scratch, &args) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}
