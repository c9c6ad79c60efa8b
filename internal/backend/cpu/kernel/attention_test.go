package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

type attentionShape struct {
	documents               []int
	heads, kvHeads, headDim int
	dropout                 float32
}

func (shape attentionShape) inputs(t testing.TB, dtype tensor.DType) AttentionArgs {
	rng := rand.New(rand.NewPCG(5, 6))
	a := AttentionArgs{Heads: shape.heads, KVHeads: shape.kvHeads, HeadDim: shape.headDim, Dropout: shape.dropout}
	a.Scale = float32(1 / math.Sqrt(float64(a.HeadDim)))
	for _, length := range shape.documents {
		for position := range int32(length) {
			a.Positions = append(a.Positions, position)
		}
	}
	a.Tokens = len(a.Positions)
	if a.Dropout > 0 {
		for range a.Tokens * a.Heads {
			a.Keys = append(a.Keys, int32(rng.Uint32()))
		}
	}
	queries, keys := a.Tokens*a.Heads*a.HeadDim, a.Tokens*a.KVHeads*a.HeadDim
	a.Q, a.DOut = randomBuf(t, rng, dtype, queries), randomBuf(t, rng, dtype, queries)
	a.K, a.V = randomBuf(t, rng, dtype, keys), randomBuf(t, rng, dtype, keys)
	return a
}

func withAttentionOutputs(t testing.TB, a AttentionArgs) *AttentionArgs {
	like := func(b Buf) Buf { return guardedBuf(t, b.DType, b.Len()) }
	a.Out, a.DQ, a.DK, a.DV = like(a.Q), like(a.Q), like(a.K), like(a.V)
	a.LogSumExp = guardedBuf(t, tensor.Float32, a.Tokens*a.Heads).Float32s()
	return &a
}

// runAttention runs both directions, and returns the outputs by name.
// If the inputs have an Out, the gradients start from that one.
func runAttention(t *testing.T, s *Set, p *pool.Pool, inputs AttentionArgs) map[string]Buf {
	a := withAttentionOutputs(t, inputs)
	sizes := &AttentionArgs{Tokens: a.Tokens, Heads: a.Heads, KVHeads: a.KVHeads, HeadDim: a.HeadDim}
	s.Attention(p, guardedScratch(t, s.AttentionScratch(sizes, p.Threads())), a)
	out := a.Out
	if inputs.Out.Data != nil {
		a.Out = inputs.Out
	}
	s.AttentionGrad(p, guardedScratch(t, s.AttentionGradScratch(sizes, p.Threads())), a)
	return map[string]Buf{"Out": out, "LogSumExp": Float32Buf(a.LogSumExp), "DQ": a.DQ, "DK": a.DK, "DV": a.DV}
}

// attentionInFloat64 follows the definition, one query at a time. It also stores the
// rounded a.Out, because that is an input of the gradients.
func attentionInFloat64(a *AttentionArgs) map[string][]float64 {
	a.Out = Buf{a.Q.DType, slices.Clone(a.Q.Data)}
	wide := func(b Buf) []float64 {
		values := make([]float64, b.Len())
		for i := range values {
			values[i] = float64(b.At(i))
		}
		return values
	}
	q, k, v, dOut := wide(a.Q), wide(a.K), wide(a.V), wide(a.DOut)
	out, dQ, logSums := make([]float64, len(q)), make([]float64, len(q)), make([]float64, a.Tokens*a.Heads)
	dK, dV := make([]float64, len(k)), make([]float64, len(k))
	for query := range logSums {
		token, qAt, seen := query/a.Heads, query*a.HeadDim, int(a.Positions[query/a.Heads])+1
		kAt := func(j int) int {
			return ((token+1-seen+j)*a.KVHeads + query%a.Heads/(a.Heads/a.KVHeads)) * a.HeadDim
		}
		scores, grads, kept := make([]float64, seen), make([]float64, seen), make([]float64, seen)
		for j := range seen {
			if a.Dropout == 0 || Uniform(Hash(uint32(a.Keys[query]), uint32(j))) >= a.Dropout {
				kept[j] = 1 / (1 - float64(a.Dropout))
			}
			for d, at := 0, kAt(j); d < a.HeadDim; d++ {
				scores[j] += float64(a.Scale) * q[qAt+d] * k[at+d]
				grads[j] += kept[j] * dOut[qAt+d] * v[at+d]
			}
		}
		var sum, meanGrad float64
		top := slices.Max(scores)
		for _, score := range scores {
			sum += math.Exp(score - top)
		}
		logSums[query] = top + math.Log(sum)
		for j, score := range scores {
			p := math.Exp(score - logSums[query])
			for d, at := 0, kAt(j); d < a.HeadDim; d++ {
				out[qAt+d] += p * kept[j] * v[at+d]
			}
		}
		for at := qAt; at < qAt+a.HeadDim; at++ {
			a.Out.SetAt(at, float32(out[at]))
			meanGrad += float64(a.Out.At(at)) * dOut[at]
		}
		for j, score := range scores {
			p := math.Exp(score - logSums[query])
			dScore := float64(a.Scale) * p * (grads[j] - meanGrad)
			for d, at := 0, kAt(j); d < a.HeadDim; d++ {
				dV[at+d] += p * kept[j] * dOut[qAt+d]
				dQ[qAt+d] += dScore * k[at+d]
				dK[at+d] += dScore * q[qAt+d]
			}
		}
	}
	return map[string][]float64{"Out": out, "LogSumExp": logSums, "DQ": dQ, "DK": dK, "DV": dV}
}

func checkAttention(t *testing.T, got map[string]Buf, want map[string][]float64, tolerance float64) {
	for name, b := range got {
		rounding := map[tensor.DType]float64{tensor.BFloat16: 0x1p-8, tensor.Float16: 0x1p-11}[b.DType]
		for i, x := range want[name] {
			if !(math.Abs(float64(b.At(i))-x) <= tolerance*(1+math.Abs(x))+rounding*math.Abs(x)) {
				t.Fatalf("%s[%d] is %v, want %v", name, i, b.At(i), x)
			}
		}
	}
}

func TestAttention(t *testing.T) {
	pools := []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 5), newPool(t, 16)}
	for _, shape := range []attentionShape{
		{nil, 2, 1, 8, 0},
		{[]int{1}, 1, 1, 1, 0},
		{[]int{3, 1, 17, 64, 1, 65, 33}, 4, 2, 12, 0},
		{[]int{200}, 3, 1, 64, 0},
		{[]int{130, 31}, 2, 2, 80, 0.25},
		{[]int{9, 150}, 6, 3, 7, 0.1},
		{[]int{70}, 2, 1, 128, 0},
		{[]int{50, 66}, 1, 1, 256, 0},
	} {
		for _, dtype := range floatTypes() {
			t.Run(fmt.Sprint(shape, dtype), func(t *testing.T) {
				inputs := shape.inputs(t, dtype)
				want := attentionInFloat64(&inputs)
				eachLevel(t, func(t *testing.T, s *Set) {
					got := runAttention(t, s, pools[0], inputs)
					checkAttention(t, got, want, 1e-5)
					for _, p := range pools[1:] {
						for name, b := range runAttention(t, s, p, inputs) {
							if !bytes.Equal(b.Data, got[name].Data) {
								t.Errorf("%s has other bits on %d threads", name, p.Threads())
							}
						}
					}
				})
			})
		}
	}
}

func TestAttentionSurvivesScoresThatWouldOverflow(t *testing.T) {
	inputs := attentionShape{[]int{150}, 2, 1, 16, 0}.inputs(t, tensor.Float32)
	inputs.Scale = 8 // Scores pass 100, where a float32 is only good to 1e-5; the gradients scale that by 8 again.
	want := attentionInFloat64(&inputs)
	eachLevel(t, func(t *testing.T, s *Set) { checkAttention(t, runAttention(t, s, newPool(t, 1), inputs), want, 1e-3) })
}

func TestAttentionIgnoresNeighbouringDocuments(t *testing.T) {
	const before, length = 37, 100
	all := attentionShape{[]int{before, length, 20}, 2, 1, 24, 0.2}.inputs(t, tensor.Float32)
	middle := func(b Buf) Buf { return b.Slice(before*b.Len()/all.Tokens, (before+length)*b.Len()/all.Tokens) }
	alone := all
	alone.Tokens, alone.Positions, alone.Keys = length, all.Positions[before:], all.Keys[before*all.Heads:]
	alone.Q, alone.K, alone.V, alone.DOut = middle(all.Q), middle(all.K), middle(all.V), middle(all.DOut)
	eachLevel(t, func(t *testing.T, s *Set) {
		p := newPool(t, 2)
		together := runAttention(t, s, p, all)
		for name, b := range runAttention(t, s, p, alone) {
			if !bytes.Equal(b.Data, middle(together[name]).Data) {
				t.Errorf("%s depends on the other documents", name)
			}
		}
	})
}

func TestAttentionRefusesBrokenPositions(t *testing.T) {
	for _, positions := range [][]int32{{1, 2, 3}, {0, 2, 3}, {0, 1, -1}, {0, 1}} {
		inputs := attentionShape{[]int{3}, 1, 1, 4, 0}.inputs(t, tensor.Float32)
		inputs.Positions = positions
		if !callPanics(func() { runAttention(t, Best(), newPool(t, 1), inputs) }) {
			t.Errorf("positions %v were accepted", positions)
		}
	}
}
