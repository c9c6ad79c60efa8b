package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// withSmallBlocks returns kernels for which small products have several blocks of B each way.
func withSmallBlocks(s *Set) *Set {
	small := *s
	small.gemm.depth, small.gemm.width = 3*depthUnit, s.gemm.panel
	return &small
}

// randomRouting favours the first expert, and has ids on both sides of its experts. Its first case is taller than a task.
func randomRouting(rng *rand.Rand, trial int) *RoutedArgs {
	a := &RoutedArgs{Tokens: rng.IntN(50), Slots: 1 + rng.IntN(3), First: rng.IntN(3), Experts: 1 + rng.IntN(6)}
	a.Width = 1 + rng.IntN(150)
	if trial == 0 {
		a.Tokens, a.Slots, a.Width = 800, 3, 3
	}
	for range a.Tokens * a.Slots {
		a.IDs = append(a.IDs, int32(a.First+rng.IntN(2)*(rng.IntN(a.Experts+2)-1)))
	}
	return a
}

func (a *RoutedArgs) slotsOf(expert int) (slots []int) {
	for slot, id := range a.IDs {
		if int(id) == a.First+expert {
			slots = append(slots, slot)
		}
	}
	return slots
}

// randomRows returns an operand with a row for each token or slot. Those of slots without an expert are NaNs.
func (a *RoutedArgs) randomRows(t *testing.T, rng *rand.Rand, width int, half bool) RoutedOperand {
	o, rows := RoutedOperand{PerToken: rng.IntN(2) == 0}, len(a.IDs)
	if o.PerToken {
		rows = a.Tokens
	}
	o.Operand = randomOperand(t, rng, 0, 0, half)
	o.Buf, o.Stride, o.Transposed = randomBuf(t, rng, o.DType, rows*width), width, false
	for slot, id := range a.IDs {
		if expert := int(id) - a.First; !o.PerToken && (expert < 0 || expert >= a.Experts) {
			o.SetAt(slot*width, float32(math.NaN()))
		}
	}
	return o
}

// gathered returns a copy of the rows of some slots.
func (a *RoutedArgs) gathered(o RoutedOperand, slots []int) Operand {
	copied := o.Operand
	copied.Data = nil
	for _, row := range slots {
		if o.PerToken {
			row /= a.Slots
		}
		copied.Data = append(copied.Data, o.Slice(row*o.Stride, (row+1)*o.Stride).Data...)
	}
	return copied
}

func denseProduct(s *Set, m, n int, terms []Term) []float32 {
	args := MatMulArgs{M: m, N: n, K: terms[0].K, A: terms[0].A, B: terms[0].B, More: terms[1:], OutStride: n}
	args.Out = make([]float32, m*n)
	s.MatMul(pool.New(1), make([]byte, s.MatMulScratch(&args, 1)), &args)
	return args.Out
}

// checkRouted runs a kernel on several numbers of threads. Its addend, if any, is now apart from Out and now the same.
func checkRouted(
	t *testing.T, pools []*pool.Pool, a RoutedArgs, want []float32, scratch func(*RoutedArgs, int) int,
	run func(*pool.Pool, []byte, *RoutedArgs),
) {
	addend := a.Addend
	for i, p := range pools {
		a.Out, a.Addend = guardedBuf(t, a.Out.DType, len(want)), addend
		if addend != nil && i%2 == 1 {
			copy(a.Out.Float32s(), addend)
			a.Addend = a.Out.Float32s()
		}
		run(p, guardedScratch(t, scratch(&a, p.Threads())), &a)
		for at, x := range want {
			if got := a.Out.At(at); got != roundTo(a.Out.DType, x) {
				t.Fatalf("on %d threads, element %d of row %d is %v, want %v", p.Threads(), at%a.Width, at/a.Width, got, x)
			}
		}
	}
}

// startingSums gives half of the float32 results an addend, and returns what the products are added to.
func (a *RoutedArgs) startingSums(t *testing.T, rng *rand.Rand, rows int) []float32 {
	if a.Out.DType != tensor.Float32 || rng.IntN(2) == 0 {
		return make([]float32, rows*a.Width)
	}
	a.Addend = randomBuf(t, rng, tensor.Float32, rows*a.Width).Float32s()
	return slices.Clone(a.Addend)
}

func (a *RoutedArgs) addRandomProduct(t *testing.T, rng *rand.Rand, half bool) {
	term := RoutedTerm{K: 1 + rng.IntN(110), FirstRow: rng.IntN(3)}
	term.A = a.randomRows(t, rng, term.K, half)
	transposed, columns := rng.IntN(2) == 0, a.Width
	if term.Rows = term.K; transposed {
		term.Rows, columns = a.Width, term.K
	}
	term.Height = term.FirstRow + term.Rows + rng.IntN(3)
	for term.B.Stride == 0 || term.B.Transposed {
		term.B.Operand, _ = randomWeights(t, rng, a.Experts*term.Height, columns, half)
	}
	term.B.Transposed = transposed
	a.Terms = append(a.Terms, term)
}

// storedRows is the rows from one on, found otherwise than the kernels do.
func storedRows(o Operand, first, all int) Operand {
	if o.Format == 0 {
		o.Buf = o.From(first * o.Stride)
	} else {
		o.Data, o.Scales = o.Data[len(o.Data)/all*first:], o.Scales[len(o.Scales)/all*first:]
	}
	return o
}

func TestRoutedProductsHaveTheBitsOfEachExpertsProduct(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		s, rng := withSmallBlocks(s), rand.New(rand.NewPCG(1, uint64(s.level)))
		pools := []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 7)}
		for trial := range 16 {
			a := randomRouting(rng, trial)
			a.Summed, a.Out.DType = trial%2 == 1, floatTypes()[rng.IntN(5)%3]
			for range 1 + rng.IntN(3) {
				a.addRandomProduct(t, rng, trial%3 == 1)
			}
			perRow := 1
			if a.Summed {
				perRow = a.Slots
			}
			want := a.startingSums(t, rng, len(a.IDs)/perRow)
			for expert := range a.Experts {
				for _, slot := range a.slotsOf(expert) {
					var terms []Term
					for _, term := range a.Terms {
						matrix := storedRows(term.B.Operand, expert*term.Height+term.FirstRow, a.Experts*term.Height)
						terms = append(terms, Term{term.K, a.gathered(term.A, []int{slot}), matrix})
					}
					for col, x := range denseProduct(s, 1, a.Width, terms) {
						want[slot/perRow*a.Width+col] += x
					}
				}
			}
			checkRouted(t, pools, *a, want, s.RoutedProductScratch, s.RoutedProduct)
		}
	})
}

func TestRoutedOuterHasTheBitsOfEachExpertsProduct(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *Set) {
		s, rng := withSmallBlocks(s), rand.New(rand.NewPCG(2, uint64(s.level)))
		pools := []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 7)}
		for trial := range 16 {
			a, height, half := randomRouting(rng, trial), rng.IntN(3), trial%3 == 1
			for range 1 + rng.IntN(2) {
				term := RoutedTerm{FirstRow: height, Rows: 1 + rng.IntN(70)}
				if trial == 1 || trial == 2 { // taller than a task, and then narrow too
					a.Width, term.Rows = []int{1: 17, 2: 3}[trial], 1100
				}
				term.A, term.B = a.randomRows(t, rng, term.Rows, half), a.randomRows(t, rng, a.Width, half)
				term.A.Transposed = true
				a.Terms, height = append(a.Terms, term), height+term.Rows+rng.IntN(3)
			}
			a.Out.DType = tensor.Float32
			want := a.startingSums(t, rng, a.Experts*height)
			for i, term := range a.Terms {
				a.Terms[i].Height = height
				for expert := range a.Experts {
					slots := a.slotsOf(expert)
					terms := []Term{{len(slots), a.gathered(term.A, slots), a.gathered(term.B, slots)}}
					for at, x := range denseProduct(s, term.Rows, a.Width, terms) {
						want[(expert*height+term.FirstRow)*a.Width+at] += x
					}
				}
			}
			checkRouted(t, pools, *a, want, s.RoutedOuterScratch, s.RoutedOuter)
		}
	})
}
