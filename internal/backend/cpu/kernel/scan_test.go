package kernel

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/tensor"
)

type scanCase struct {
	name      string
	shape     ScanArgs
	dtype     tensor.DType
	documents []int
	decay     float64 // the usual size of a log decay
}

var scanCases = []scanCase{
	{"delta", ScanArgs{Heads: 2, KeyHeads: 2, KeyDim: 20, ValueDim: 70, Delta: true}, tensor.Float32, []int{49, 1, 150}, 0.02},
	{"shared", ScanArgs{Heads: 4, KeyHeads: 2, KeyDim: 70, ValueDim: 5, Delta: true}, tensor.BFloat16, []int{5, 96}, 0.3},
	{"bundles", ScanArgs{Heads: 12, KeyHeads: 2, KeyDim: 16, ValueDim: 3}, tensor.Float32, []int{70, 48, 52}, 0.05},
	{"strong", ScanArgs{Heads: 1, KeyHeads: 1, KeyDim: 8, ValueDim: 8, Delta: true}, tensor.Float32, []int{110}, 300},
	{"one token", ScanArgs{Heads: 2, KeyHeads: 1, KeyDim: 9, ValueDim: 17}, tensor.Float16, []int{1}, 0.5},
}

func (c scanCase) inputs(t testing.TB) ScanArgs {
	a, rng := c.shape, rand.New(rand.NewPCG(1, 2))
	a.Positions = sample.Positions(c.documents...)
	a.Tokens = len(a.Positions)
	keys, values := a.Tokens*a.KeyHeads*a.KeyDim, a.Tokens*a.Heads*a.ValueDim
	a.Q, a.K = randomBuf(t, rng, c.dtype, keys), randomBuf(t, rng, c.dtype, keys)
	a.V, a.DOut = randomBuf(t, rng, c.dtype, values), randomBuf(t, rng, c.dtype, values)
	for i := range keys { // keys that are much alike make the delta rule's system as hard as it gets
		a.K.SetAt(i, (a.K.At(i)/2+0.8)/float32(math.Sqrt(float64(a.KeyDim))))
	}
	for range a.Tokens * a.Heads {
		a.LogDecay = append(a.LogDecay, float32(-c.decay*math.Pow(rng.Float64(), 8)*9))
		a.Beta = append(a.Beta, rng.Float32())
	}
	if c.decay > 1 {
		a.LogDecay[40] = float32(math.Inf(-1))
	}
	return a
}

// withScanOutputs adds NaNs for all the results, which it also returns by name.
func withScanOutputs(t testing.TB, a ScanArgs) (*ScanArgs, map[string]Buf) {
	all := map[string]Buf{}
	like := func(name string, b Buf) Buf {
		all[name] = guardedBuf(t, b.DType, b.Len())
		return all[name]
	}
	floats := func(name string, x []float32) []float32 { return like(name, Float32Buf(x)).Float32s() }
	a.Out, a.DQ, a.DK, a.DV = like("Out", a.V), like("DQ", a.Q), like("DK", a.K), like("DV", a.V)
	a.DLogDecay = floats("DLogDecay", a.LogDecay)
	if a.Delta {
		a.DBeta = floats("DBeta", a.Beta)
	}
	return &a, all
}

func runScan(t *testing.T, s *Set, threads int, inputs ScanArgs) map[string]Buf {
	a, results := withScanOutputs(t, inputs)
	p := newPool(t, threads)
	s.Scan(p, guardedScratch(t, s.ScanScratch(a, threads)), a)
	s.ScanGrad(p, guardedScratch(t, s.ScanGradScratch(a, threads)), a)
	return results
}

// scanByTokens follows the definition, token by token and for one column of a state at a time, and then goes back.
func scanByTokens(a *ScanArgs) map[string][]float64 {
	r := map[string][]float64{}
	for name, size := range map[string]int{
		"Out": a.V.Len(), "DV": a.V.Len(), "DQ": a.Q.Len(), "DK": a.K.Len(),
		"DLogDecay": len(a.Beta), "DBeta": len(a.Beta),
	} {
		r[name] = make([]float64, size)
	}
	for head := range a.Heads {
		for column := range a.ValueDim {
			scanColumn(a, r, head, column)
		}
	}
	return r
}

func scanColumn(a *ScanArgs, r map[string][]float64, head, column int) {
	state, dState := make([]float64, a.KeyDim), make([]float64, a.KeyDim)
	var undo []func()
	out, dQ, dK, dLogDecay := r["Out"], r["DQ"], r["DK"], r["DLogDecay"]
	for token := range a.Tokens {
		gate, key := token*a.Heads+head, (token*a.KeyHeads+head/(a.Heads/a.KeyHeads))*a.KeyDim
		value, decay, beta, corrects := gate*a.ValueDim+column, math.Exp(float64(a.LogDecay[gate])), 1.0, 0.0
		if a.Positions[token] == 0 {
			decay = 0
		}
		if a.Delta {
			beta, corrects = float64(a.Beta[gate]), 1
		}
		decayed, lack := slices.Clone(state), float64(a.V.At(value))
		for i := range state {
			decayed[i] *= decay
			lack -= corrects * float64(a.K.At(key+i)) * decayed[i]
		}
		for i := range state {
			state[i] = decayed[i] + float64(a.K.At(key+i))*beta*lack
			out[value] += float64(a.Q.At(key+i)) * state[i]
			dQ[key+i] += float64(a.DOut.At(value)) * state[i]
		}
		undo = append(undo, func() {
			dAdded := 0.0
			for i := range dState {
				dState[i] += float64(a.Q.At(key+i)) * float64(a.DOut.At(value))
				dAdded += dState[i] * float64(a.K.At(key+i))
			}
			r["DV"][value] = beta * dAdded
			r["DBeta"][gate] += lack * dAdded
			for i := range dState {
				dK[key+i] += beta * (dState[i]*lack - corrects*dAdded*decayed[i])
				dState[i] -= corrects * beta * dAdded * float64(a.K.At(key+i))
				dLogDecay[gate] += dState[i] * decayed[i]
				dState[i] *= decay
			}
		})
	}
	for _, step := range slices.Backward(undo) {
		step()
	}
}

func TestScanMatchesItsDefinitionAtAnyThreadCount(t *testing.T) {
	for _, c := range scanCases {
		t.Run(c.name, func(t *testing.T) {
			inputs := c.inputs(t)
			want := scanByTokens(&inputs)
			eachLevel(t, func(t *testing.T, s *Set) {
				again := runScan(t, s, 7, inputs)
				for name, got := range runScan(t, s, 1, inputs) {
					checkAgainstLargest(t, name, got, want[name])
					if !bytes.Equal(got.Data, again[name].Data) {
						t.Errorf("the bits of %s depend on the threads", name)
					}
				}
			})
		})
	}
}

// The documents take turns in one slot, which starts as NaNs.
func TestSlottedScanMatchesItsDefinition(t *testing.T) {
	for _, c := range scanCases {
		inputs := c.inputs(t)
		want := scanByTokens(&inputs)["Out"]
		eachLevel(t, func(t *testing.T, s *Set) {
			whole, _ := withScanOutputs(t, inputs)
			states := guardedBuf(t, tensor.Float32, 2*whole.Heads*whole.KeyDim*whole.ValueDim).Float32s()
			p, first := newPool(t, 3), 0
			for _, length := range c.documents {
				a := &SlottedScanArgs{ScanArgs: whole.from(first), Slots: []int32{1}, States: states}
				a.Tokens = length
				s.SlottedScan(p, guardedScratch(t, s.SlottedScanScratch(a, 3)), a)
				first += length
			}
			checkAgainstLargest(t, c.name, whole.Out, want)
		})
	}
}

// from returns the inputs and the output from a token on.
func (a *ScanArgs) from(token int) ScanArgs {
	rest := *a
	rest.Tokens, rest.Positions = a.Tokens-token, a.Positions[token:]
	for _, b := range []*Buf{&rest.Q, &rest.K, &rest.V, &rest.Out, &rest.DOut} {
		*b = b.From(b.Len() / a.Tokens * token)
	}
	rest.LogDecay, rest.Beta = a.LogDecay[token*a.Heads:], a.Beta[token*a.Heads:]
	return rest
}

// checkAgainstLargest allows for the rounding of got's type, and for float32 sums of terms like the largest result.
func checkAgainstLargest(t *testing.T, name string, got Buf, want []float64) {
	t.Helper()
	if len(want) > 0 {
		checkRounded(t, name, got, want, 2e-6*max(slices.Max(want), -slices.Min(want)))
	}
}

// A model multiplies this gradient by the log decay, so an error that is small beside the other gradients is not enough.
func TestScanKeepsTheDigitsOfAStrongDecaysGradient(t *testing.T) {
	inputs := scanCases[3].inputs(t)
	got, want := runScan(t, Best(), 1, inputs)["DLogDecay"], scanByTokens(&inputs)["DLogDecay"]
	for i, logDecay := range inputs.LogDecay {
		if limit := 2e-5*math.Exp(float64(logDecay)) + 1e-16; !(math.Abs(float64(got.At(i))-want[i]) <= limit) {
			t.Errorf("the gradient of the log decay %v is %v, want %v", logDecay, got.At(i), want[i])
		}
	}
}

func TestScanGivesADocumentTheSameBitsAlone(t *testing.T) {
	for _, c := range scanCases[:3] {
		packed, last := c.inputs(t), c.documents[len(c.documents)-1]
		alone := packed.from(packed.Tokens - last)
		all := runScan(t, Best(), 2, packed)
		for name, got := range runScan(t, Best(), 2, alone) {
			if !bytes.HasSuffix(all[name].Data, got.Data) {
				t.Errorf("%s: the bits of %s depend on the documents before", c.name, name)
			}
		}
	}
}
