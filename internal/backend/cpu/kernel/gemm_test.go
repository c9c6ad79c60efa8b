package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// randomOperand returns a matrix in any format and order, with NaNs between its rows. With half, it reads as bfloat16.
func randomOperand(t testing.TB, rng *rand.Rand, rows, cols int, half bool) Operand {
	o := Operand{Transposed: rng.IntN(2) == 0}
	dtype := floatTypes()[rng.IntN(5)%3]
	if rng.IntN(3) == 0 {
		o.Round = floatTypes()[1+rng.IntN(2)]
		dtype = tensor.Float32
	}
	if half && o.Round != 0 {
		o.Round = tensor.BFloat16
	} else if half {
		dtype = tensor.BFloat16
	}
	rows, cols = o.stored(rows, cols)
	o.Stride = cols + rng.IntN(3)
	o.Buf = guardedBuf(t, dtype, extent(rows, cols, o.Stride))
	for i := range rows * cols {
		o.SetAt(i/cols*o.Stride+i%cols, float32(rng.NormFloat64()))
	}
	return o
}

// denseOperand returns the values that a kernel should read, in row-major order.
func denseOperand(o Operand, rows, cols int) []float32 {
	values := make([]float32, rows*cols)
	for i := range values {
		row, col := o.stored(i/cols, i%cols)
		values[i] = roundTo(o.Round, o.At(row*o.Stride+col))
	}
	return values
}

// fusedMultiplyAdd rounds a*b+c once. Rounding to odd in float64 first makes that exact.
func fusedMultiplyAdd(a, b, c float32) float32 {
	x, y := float64(a)*float64(b), float64(c)
	sum := x + y
	fromY := sum - x
	if lost := (x - (sum - fromY)) + (y - fromY); lost != 0 && math.Float64bits(sum)&1 == 0 {
		sum = math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return float32(sum)
}

// productCase is a product and what it should give.
type productCase struct {
	MatMulArgs
	exact, magnitude []float64
	chained          []float32
}

// randomWeights returns an operand B, quantized half of the time, and an unquantized one that must read the same.
func randomWeights(t testing.TB, rng *rand.Rand, rows, cols int, half bool) (o, same Operand) {
	o = randomOperand(t, rng, rows, cols, half)
	if rng.IntN(2) == 0 {
		return o, o
	}
	if half {
		o.Round = tensor.BFloat16
	}
	rows, _ = o.stored(rows, cols)
	same = o
	same.Buf = randomBuf(t, rng, tensor.Float32, rows*o.Stride)
	o.Format, o.DType = allQuantizations()[rng.IntN(2)], tensor.Uint8
	o.Data, o.Scales = guardedCodes(t, o.Format, rows, o.Stride)
	encodeRows(o.Format, o.Data, o.Scales, same.Float32s(), o.Stride)
	return o, same
}

// newProductCase returns a sum with a term for each depth. The first halves of the terms are in bfloat16.
func newProductCase(t *testing.T, rng *rand.Rand, m, n int, depths []int, halves int) *productCase {
	c := &productCase{MatMulArgs: MatMulArgs{M: m, N: n, OutStride: n + rng.IntN(3)}}
	c.exact, c.magnitude, c.chained = make([]float64, m*n), make([]float64, m*n), make([]float32, m*n)
	var terms []Term
	for i, k := range depths {
		if k == 0 {
			terms = append(terms, Term{})
			continue
		}
		a := randomOperand(t, rng, m, k, i < halves)
		b, same := randomWeights(t, rng, k, n, i < halves)
		c.expect(denseOperand(a, m, k), denseOperand(same.transpose(), n, k), k)
		terms = append(terms, Term{k, a, b})
	}
	c.K, c.A, c.B, c.More = terms[0].K, terms[0].A, terms[0].B, terms[1:]
	return c
}

// expect adds a·bᵀ to what the product should give.
func (c *productCase) expect(a, b []float32, k int) {
	for i := range c.M {
		for j := range c.N {
			at := i*c.N + j
			exact, magnitude, chained := c.exact[at], c.magnitude[at], c.chained[at]
			for step := range k {
				x, y := a[i*k+step], b[j*k+step]
				exact += float64(x) * float64(y)
				magnitude += math.Abs(float64(x) * float64(y))
				chained = fusedMultiplyAdd(x, y, chained)
			}
			c.exact[at], c.magnitude[at], c.chained[at] = exact, magnitude, chained
		}
	}
}

// run returns the dense result of the product, after prepare has completed its arguments.
func (c *productCase) run(t *testing.T, s *Set, p *pool.Pool, prepare func(args *MatMulArgs)) []float32 {
	args := c.MatMulArgs
	sizes := MatMulArgs{M: c.M, N: c.N, K: c.K}
	for _, term := range c.More {
		sizes.More = append(sizes.More, Term{K: term.K})
	}
	scratch := guardedScratch(t, s.MatMulScratch(&sizes, p.Threads()))
	args.Out = guardedBuf(t, tensor.Float32, extent(c.M, c.N, c.OutStride)).Float32s()
	prepare(&args)
	s.MatMul(p, scratch, &args)
	var dense []float32
	for i, x := range args.Out {
		if i%c.OutStride < c.N {
			dense = append(dense, x)
		} else if math.Float32bits(x) != math.MaxUint32 {
			t.Fatalf("element %d, between two rows, was written", i)
		}
	}
	return dense
}

func (c *productCase) check(t *testing.T, s *Set, pools []*pool.Pool) {
	got := c.run(t, s, pools[0], func(*MatMulArgs) {})
	for i, want := range c.exact {
		if !(math.Abs(float64(got[i])-want) <= 1e-6*c.magnitude[i]) {
			t.Fatalf("element %d is %v, want %v", i, got[i], want)
		}
	}
	if s.Level() != Plain && !slices.Equal(got, c.chained) {
		t.Fatal("the product is not one chain of fused multiply-adds")
	}
	added := slices.Clone(got)
	for i := range added {
		added[i] += float32(i/c.N*c.OutStride + i%c.N)
	}
	count := func(values []float32) []float32 {
		for i := range values {
			if i%c.OutStride < c.N {
				values[i] = float32(i)
			}
		}
		return values
	}
	for _, p := range pools {
		for _, mode := range []struct {
			name    string
			want    []float32
			prepare func(*MatMulArgs)
		}{
			{"store", got, func(*MatMulArgs) {}},
			{"accumulate", added, func(a *MatMulArgs) { a.Addend = count(a.Out) }},
			{"add", added, func(a *MatMulArgs) { a.Addend = count(slices.Clone(a.Out)) }},
			{"epilogue", added, func(a *MatMulArgs) { a.Epilogue = addTilesTo(count(a.Out), a.OutStride) }},
		} {
			if !slices.Equal(c.run(t, s, p, mode.prepare), mode.want) {
				t.Fatalf("%s on %d threads gives other bits", mode.name, p.Threads())
			}
		}
	}
}

func addTilesTo(out []float32, stride int) func(int, Tile) {
	return func(_ int, tile Tile) {
		for i := range tile.Rows {
			for j := range tile.Cols {
				out[(tile.Row+i)*stride+tile.Col+j] += tile.Data[i*tile.Stride+j]
			}
		}
	}
}

func TestMatMul(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	shapes := [][]int{ // M, N, and the K of each term
		{0, 5, 5}, {5, 0, 5}, {55, 70, 0}, {1, 1, 1}, {1, 700, 130}, {1100, 3, 400}, {7, 9, 2000},
		{53, 333, 401}, {301, 65, 390}, {400, 100, 70}, {60, 700, 40},
		{30, 1300, 390}, {16, 192, 500}, {100, 16, 500},
		{9, 9, 0, 0}, {5, 1300, 0, 9},
		{50, 70, 384, 16}, {13, 130, 0, 5, 0, 401, 7, 390}, {7, 65, 384, 64}, {7, 65, 383, 65, 1},
		{25, 1300, 37, 400, 3}, {400, 30, 21, 390, 9}, {200, 4, 1100}, {8, 300, 1100}, {70, 33, 1500, 4},
		{49, 70, 769, 16}, {20, 1300, 1551}, {400, 20, 801, 33}, {230, 330, 200},
	}
	drawn := 150
	if testing.Short() {
		drawn = 30
	}
	for range drawn {
		shape := []int{1 + rng.IntN(20), 1 + rng.IntN(140), 1 + rng.IntN(40)}
		for range rng.IntN(3) {
			shape = append(shape, rng.IntN(1+rng.IntN(300)))
		}
		shapes = append(shapes, shape)
	}
	pools := []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 5)}
	for _, shape := range shapes {
		if testing.Short() && shape[0]*shape[1]*slices.Max(shape[2:]) > 3e6 {
			continue // These few take minutes under emulation or the race detector.
		}
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			for _, halves := range []int{0, 1 + rng.IntN(len(shape)-2)} {
				c := newProductCase(t, rng, shape[0], shape[1], shape[2:], halves)
				eachLevel(t, func(t *testing.T, s *Set) { c.check(t, s, pools) })
			}
		})
	}
}

func TestMatMulRefusesShortBuffers(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		const n = 20
		square := func() []float32 { return make([]float32, n*n) }
		for name, shorten := range map[string]func(*MatMulArgs, *[]byte){
			"A":       func(a *MatMulArgs, _ *[]byte) { a.A.Buf = a.A.Slice(0, n*n-1) },
			"B":       func(a *MatMulArgs, _ *[]byte) { a.B.Buf = a.B.Slice(0, n*n-1) },
			"codes":   func(a *MatMulArgs, _ *[]byte) { b := &a.More[0].B; b.Buf = b.Slice(0, b.Len()-1) },
			"scales":  func(a *MatMulArgs, _ *[]byte) { b := &a.More[0].B; b.Scales = b.Scales[:n-1] },
			"Out":     func(a *MatMulArgs, _ *[]byte) { a.Out = a.Out[:n*n-1] },
			"Addend":  func(a *MatMulArgs, _ *[]byte) { a.Addend = a.Addend[:0] },
			"scratch": func(_ *MatMulArgs, scratch *[]byte) { *scratch = (*scratch)[:len(*scratch)-1] },
		} {
			operand := Operand{Buf: Float32Buf(square()), Stride: n}
			args := MatMulArgs{M: n, N: n, K: n, A: operand, B: operand, Out: square(), OutStride: n, Addend: square()}
			codes, scales := guardedCodes(t, tensor.NF4, n, n)
			quantized := Operand{Buf: Buf{tensor.Uint8, codes}, Stride: n, Format: tensor.NF4, Scales: scales}
			args.More = []Term{{n, operand, quantized}}
			scratch := guardedScratch(t, s.MatMulScratch(&args, 1))
			shorten(&args, &scratch)
			if !callPanics(func() { s.MatMul(newPool(t, 1), scratch, &args) }) {
				t.Errorf("a short %s was accepted", name)
			}
		}
	})
}

func TestMatMulRefusesAQuantizedA(t *testing.T) {
	s, b := Best(), Operand{Buf: Float32Buf([]float32{1}), Stride: 1}
	a := Operand{Buf: Buf{tensor.Uint8, []byte{1}}, Stride: 1, Format: tensor.Int8, Scales: []float32{1}}
	args := MatMulArgs{M: 1, N: 1, More: []Term{{1, a, b}}, Out: []float32{0}, OutStride: 1}
	if !callPanics(func() { s.MatMul(newPool(t, 1), guardedScratch(t, s.MatMulScratch(&args, 1)), &args) }) {
		t.Error("it was accepted")
	}
}

func callPanics(call func()) (panicked bool) {
	defer func() { panicked = recover() != nil }()
	call()
	return false
}
