package family

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// readBatch returns several uneven documents as one micro-batch.
func readBatch(t *testing.T) engine.Tensors {
	var lists map[string][]int32
	readJSON(t, "testdata/batch.json", &lists)
	batch := engine.Tensors{}
	for name, values := range lists {
		batch[name] = tensor.FromInt32s(values, len(values))
	}
	return batch
}

// harness runs a model with its stored weights. Both graphs give the losses and the gradients of their mean; only
// train takes keys, if the model has dropout.
type harness struct {
	*testing.T
	model           *Model
	runner          *engine.Runner
	evaluate, train *graph.Graph
}

func newHarness(t *testing.T, folder string, overrides object, working tensor.DType, options engine.Options) harness {
	m, err := Load(folder, overrides, working)
	check(t, err)
	h := harness{T: t, model: m, evaluate: lossGraph(m, false)}
	graphs := []*graph.Graph{h.evaluate}
	h.train = h.evaluate
	if m.HasDropout {
		h.train = lossGraph(m, true)
		graphs = append(graphs, h.train)
	}
	h.runner = startModel(t, m, folder, options, graphs...)
	return h
}

// startModel compiles graphs of m, and gives it the weights in a folder.
func startModel(t *testing.T, m *Model, folder string, options engine.Options, graphs ...*graph.Graph) *engine.Runner {
	program, err := engine.Compile(options, graphs...)
	check(t, err)
	runner, err := program.Start()
	check(t, err)
	t.Cleanup(func() { check(t, runner.Close()) })

	source, _, err := m.Bind(openWeights(t, folder))
	check(t, err)
	for _, p := range m.Params.All() {
		for _, piece := range p.Pieces() {
			part := tensor.New(tensor.Float32, piece.Variable.Shape()...)
			check(t, source.Fill(p, piece.Offset, part))
			check(t, runner.Set(piece.Variable, part))
		}
	}
	return runner
}

func lossGraph(m *Model, training bool) *graph.Graph {
	g := graph.New(fmt.Sprint("training=", training))
	tokens, labels := graph.Dynamic("tokens", 80), graph.Dynamic("labels", 70) // more than the batch has
	input := func(name string, dim graph.Dim) graph.Value { return g.Input(name, tensor.Int32, dim) }
	if training {
		m.Params.Train(input("keys", tokens))
	}
	losses := m.Losses(input("ids", tokens), input("positions", tokens), input("labelAt", labels), input("labels", labels))
	outputGradients(m, losses)
	return g
}

// outputGradients makes results of losses, and of the gradients of their mean.
func outputGradients(m *Model, losses graph.Value) {
	g := losses.Graph()
	g.Output("losses", losses)

	var names []string
	var weights []graph.Value
	for _, p := range slices.DeleteFunc(m.Params.All(), (*nn.Param).IsFixed) {
		for _, piece := range p.Pieces() {
			names, weights = append(names, piece.Variable.Name()), append(weights, g.Read(piece.Variable))
		}
	}
	mean := graph.Div(graph.Sum(losses), graph.Sum(graph.Broadcast(g.Scalar(1), losses.Dim(0))))
	for i, grad := range graph.Grad(mean, weights...) {
		g.Output(names[i], grad)
	}
}

type results map[string][]float32

func (h harness) run(g *graph.Graph, batch engine.Tensors) results {
	h.Helper()
	outputs, err := h.runner.Run(g, batch)
	check(h, err)
	found := results{}
	for name, output := range outputs {
		found[name] = slices.Clone(output.Float32s())
	}
	return found
}

// golden returns what transformers computes, cut into the model's pieces.
func (h harness) golden(folder string) results {
	r := openWeights(h.T, filepath.Join(folder, "golden.safetensors"))
	read := func(name string, box safetensors.Box) []float32 {
		part := tensor.New(tensor.Float32, box.Size...)
		check(h, r.Read(part.Bytes(), name, tensor.Float32, box))
		return part.Float32s()
	}
	losses, _ := r.Lookup("losses")
	want := results{"losses": read("losses", safetensors.Box{Offset: []int{0}, Size: losses.Shape})}
	for _, p := range slices.DeleteFunc(h.model.Params.All(), (*nn.Param).IsFixed) {
		for _, piece := range p.Pieces() {
			box := safetensors.Box{Offset: piece.Offset, Size: piece.Variable.Shape()}
			want[piece.Variable.Name()] = read(p.Name(), box)
		}
	}
	return want
}

// compare bounds each tensor's error relative to its norm. Some gradients, such as that of GPT-2's key bias, are zero
// but for rounding, so a norm counts as no less than that of a small real gradient.
func compare(t *testing.T, got, want results, tolerance float64) {
	t.Helper()
	const smallest = 0.02
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if len(got[name]) != len(want[name]) {
			t.Fatalf("%s has %d elements, want %d", name, len(got[name]), len(want[name]))
		}
		var distance, norm float64
		for i, x := range want[name] {
			distance, norm = math.Hypot(distance, float64(got[name][i]-x)), math.Hypot(norm, float64(x))
		}
		if relative := distance / max(norm, smallest); !(relative <= tolerance) {
			t.Errorf("%s is off by %.2g of its norm, %.2g", name, relative, norm)
		}
	}
}

// runAgainstGolden returns what a model computes, and what it should. Rounding to bfloat16 changes some choices of experts,
// of keys and of what to clip, in transformers too. Such a model is left no choice, and is compared with itself in float32.
func runAgainstGolden(t *testing.T, folder string, working tensor.DType, options engine.Options) (got, want results) {
	all := chooseAll(t, folder)
	if working == tensor.Float32 || len(all) == 0 {
		h := newHarness(t, folder, nil, working, options)
		return h.run(h.evaluate, readBatch(t)), h.golden(folder)
	}
	h, exact := newHarness(t, folder, all, working, options), newHarness(t, folder, all, tensor.Float32, engine.Options{})
	return h.run(h.evaluate, readBatch(t)), exact.run(exact.evaluate, readBatch(t))
}

// chooseAll returns the overrides that leave a model no choice to make.
func chooseAll(t *testing.T, folder string) object {
	m, err := Load(folder, nil, tensor.Float32)
	check(t, err)
	all := object{}
	for name, value := range map[string]any{
		"num_experts_per_tok": m.Experts, "top_k_experts": m.Experts, "topk_group": m.config.values["n_group"],
		"indexer_budget": 36, "clip_qkv": 100, "swiglu_limit": 100,
	} {
		if m.config.values[name] != nil {
			all[name] = value
		}
	}
	return all
}

func TestLossesAndGradientsMatchTransformers(t *testing.T) {
	modes := map[string]engine.Options{"compiled": {}, "unfused": {Unfused: true}, "recompute": {Recompute: true}}
	// bfloat16 rounds by up to 2⁻⁸, and a gradient passes through some dozens of roundings.
	tolerances := map[tensor.DType]struct{ losses, gradients float64 }{
		tensor.Float32:  {1e-6, 1e-5},
		tensor.BFloat16: {5e-3, 5e-2},
	}
	eachGolden(t, func(t *testing.T, folder string) {
		for mode, options := range modes {
			for working, tolerance := range tolerances {
				t.Run(fmt.Sprint(mode, "/", working), func(t *testing.T) {
					got, want := runAgainstGolden(t, folder, working, options)
					compare(t, got, results{"losses": want["losses"]}, tolerance.losses)
					compare(t, got, want, tolerance.gradients)
					if working == tensor.BFloat16 && slices.Equal(got["losses"], want["losses"]) {
						t.Error("nothing was rounded")
					}
				})
			}
		}
	})
}

func TestDocumentsDoNotSeeEachOther(t *testing.T) {
	const first, end = 8, 43 // the tokens of the third document
	eachGolden(t, func(t *testing.T, folder string) {
		h, batch := newHarness(t, folder, nil, tensor.Float32, engine.Options{}), readBatch(t)
		before := h.run(h.evaluate, batch)["losses"]
		ids := batch["ids"].Int32s()
		for i := first; i < end; i++ {
			ids[i] = (ids[i] + 1) % int32(h.model.Vocabulary)
		}
		after := h.run(h.evaluate, batch)["losses"]
		for i, at := range batch["labelAt"].Int32s() {
			if altered := first <= at && at < end; altered != (before[i] != after[i]) {
				t.Errorf("token %d: altered is %v, but the loss went from %v to %v", at, altered, before[i], after[i])
			}
		}
	})
}

func withKeys(batch engine.Tensors, seed int32) engine.Tensors {
	keys := tensor.New(tensor.Int32, batch["ids"].Shape()...)
	for i := range keys.Int32s() {
		keys.Int32s()[i] = seed<<16 + int32(i)
	}
	keyed := maps.Clone(batch)
	keyed["keys"] = keys
	return keyed
}

func TestDropout(t *testing.T) {
	none := object{"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
	for field, c := range map[string]struct {
		folder string
		others object
	}{
		"embd_pdrop":          {"testdata/gpt2", none},
		"attn_pdrop":          {"testdata/gpt2", none},
		"resid_pdrop":         {"testdata/gpt2", none},
		"attention_dropout":   {"testdata/llama", nil},
		"router_jitter_noise": {"testdata/mixtral", nil},
		"phi3/resid_pdrop":    {"testdata/phi3", nil},
	} {
		t.Run(field, func(t *testing.T) {
			start := func(rate float64, options engine.Options) harness {
				return newHarness(t, c.folder, merge(c.others, object{filepath.Base(field): rate}), tensor.Float32, options)
			}
			batch, h, without := readBatch(t), start(0.3, engine.Options{}), start(0, engine.Options{})
			if !h.model.HasDropout || without.model.HasDropout {
				t.Errorf("HasDropout is %v at rate 0.3 and %v at 0", h.model.HasDropout, without.model.HasDropout)
			}
			compare(t, without.run(without.train, batch), h.golden(c.folder), 1e-5)
			evaluated := h.run(h.evaluate, batch)
			compare(t, evaluated, h.golden(c.folder), 1e-5)

			dropped, other := h.run(h.train, withKeys(batch, 1)), h.run(h.train, withKeys(batch, 2))
			if slices.Equal(dropped["losses"], evaluated["losses"]) || slices.Equal(dropped["losses"], other["losses"]) {
				t.Error("the losses do not depend on the keys")
			}
			compare(t, h.run(h.train, withKeys(batch, 1)), dropped, 0)
			for _, options := range []engine.Options{{Unfused: true}, {Recompute: true}} {
				twin := start(0.3, options)
				compare(t, twin.run(twin.train, withKeys(batch, 1)), dropped, 1e-5)
			}
		})
	}
}
