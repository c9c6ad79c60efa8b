package selfcheck

import (
	"math/rand/v2"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

const attentionBound = 1280

// packings are the lengths of the documents in each batch. All are near the bound, so that they share a compilation.
var packings = [][]int{
	slices.Concat([]int{613, 1, 130}, slices.Repeat([]int{2, 7, 3, 12, 5}, 8), []int{64, 129, 1}),
	{attentionBound},
	{1, 1030, 2},
}

// An attentionTest is attention, forward and backward, at a size for which a GPU has a fused kernel.
type attentionTest struct {
	heads, kvHeads, size int
	window               int
	// bounded gives the tokens the bounds of the packings, as a run's have.
	bounded bool
}

// attention returns a case for each of the types that models train in.
func attention(name string, a attentionTest) (cases []Case) {
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
		cases = append(cases, Case{
			Name:  "attention/" + dtype.String() + "/" + name,
			Needs: Needs{BFloat16: dtype == tensor.BFloat16},
			Run:   func(t *Trial) error { return a.graphTest(dtype).run(t) },
		})
	}
	return cases
}

func (a attentionTest) graphTest(dtype tensor.DType) graphTest {
	test := graphTest{graph: a.graph(dtype), compare: within(opcases.Tolerances[dtype])}
	for _, documents := range packings {
		test.batches = append(test.batches, a.batch(dtype, documents))
	}
	return test
}

func (a attentionTest) graph(dtype tensor.DType) *graph.Graph {
	g := graph.New("attention")
	tokens := graph.Dynamic("tokens", attentionBound)
	if a.bounded {
		tokens = graph.Packed("tokens", attentionBound, len(packings[0]), attentionBound)
	}
	input := func(name string, heads int) graph.Value {
		return opcases.NaNPadded(g.Input(name, dtype, tokens, graph.Fixed(heads), graph.Fixed(a.size)))
	}
	q, k, v := input("q", a.heads), input("k", a.kvHeads), input("v", a.kvHeads)
	out := graph.Attention(q, k, v, g.Input("positions", tensor.Int32, tokens), graph.AttentionOptions{Window: a.window})
	total := graph.Sum(graph.Mul(graph.Cast(out, tensor.Float32), graph.Cast(input("dOut", a.heads), tensor.Float32)))
	grads := graph.Grad(total, q, k, v)
	g.Output("out", out)
	g.Output("dq", grads[0])
	g.Output("dk", grads[1])
	g.Output("dv", grads[2])
	return g
}

func (a attentionTest) batch(dtype tensor.DType, documents []int) engine.Tensors {
	positions := sample.Positions(documents...)
	rng := rand.New(rand.NewPCG(1, 2))
	draw := func(heads int, scale float32) *tensor.Tensor {
		x := sample.Random(rng, len(positions), heads, a.size)
		for i := range x.Float32s() {
			x.Float32s()[i] *= scale
		}
		return x.To(dtype)
	}
	// With scores this wide a few keys take most of a query's weight, so one that is wrongly seen or hidden shows.
	const spread = 1.5
	return engine.Tensors{
		"q":         draw(a.heads, spread),
		"k":         draw(a.kvHeads, spread),
		"v":         draw(a.kvHeads, 1),
		"dOut":      draw(a.heads, 1),
		"positions": opcases.Ints(positions...),
	}
}

// cachedProgram starts a program twice, so that the second comes from the disk. If that does not load, the device warns.
func cachedProgram(t *Trial) error {
	dtype := tensor.Float32
	if t.device.HasBFloat16() {
		dtype = tensor.BFloat16 // for the sake of cuDNN's kernels
	}
	for range 2 {
		if err := (attentionTest{heads: 1, kvHeads: 1, size: 64, bounded: true}).graphTest(dtype).run(t); err != nil {
			return err
		}
	}
	return nil
}
