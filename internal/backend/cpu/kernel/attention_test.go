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

// withBranches turns the tokens from each key of starts on into a branch that starts at that position.
func withBranches(a AttentionArgs, starts map[int]int32) AttentionArgs {
	a.Branches, a.Positions = true, slices.Clone(a.Positions)
	for token, position := range a.Positions {
		if start, ok := starts[token]; ok {
			a.Positions[token] = start
		} else if position != 0 {
			a.Positions[token] = a.Positions[token-1] + 1
		}
	}
	return a
}

// histories returns, for each token, the tokens of its whole document up to itself.
func histories(positions []int32) [][]int {
	all, trunk := make([][]int, len(positions)), 0
	for token, position := range positions {
		switch position {
		case 0:
			trunk = token
		case positions[token-1] + 1:
			all[token] = all[token-1]
		default:
			all[token] = all[trunk+int(position)-1]
		}
		all[token] = slices.Concat(all[token], []int{token})
	}
	return all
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
	history := histories(a.Positions)
	for query := range logSums {
		token, qAt, seen := query/a.Heads, query*a.HeadDim, int(a.Positions[query/a.Heads])+1
		kAt := func(j int) int {
			return (history[token][j]*a.KVHeads + query%a.Heads/(a.Heads/a.KVHeads)) * a.HeadDim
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
	pools := attentionPools(t)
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
			t.Run(fmt.Sprint(shape, dtype), func(t *testing.T) { checkOnEachPool(t, pools, shape.inputs(t, dtype)) })
		}
	}
}

// attentionPools has so few and so many threads that the backward pass splits its work in both ways.
func attentionPools(t *testing.T) []*pool.Pool {
	return []*pool.Pool{newPool(t, 1), newPool(t, 2), newPool(t, 5), newPool(t, 16)}
}

func checkOnEachPool(t *testing.T, pools []*pool.Pool, inputs AttentionArgs) {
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
}

func TestAttentionWithBranches(t *testing.T) {
	starts := map[int]int32{3: 1, 155: 70, 230: 128, 233: 1, 235: 150, 237: 64}
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
		inputs := attentionShape{[]int{5, 240, 9}, 4, 2, 12, 0.2}.inputs(t, dtype)
		checkOnEachPool(t, attentionPools(t), withBranches(inputs, starts))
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
	all = withBranches(all, map[int]int32{30: 11, before + 80: 70})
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
