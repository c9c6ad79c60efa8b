package family

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// A sharing is how a graph treats documents with a common start.
type sharing string

const (
	separate sharing = "separate"
	unfolded sharing = "unfolded"
	branched sharing = "branched"
)

// A run is a trunk, which starts at 0, or a branch.
type run struct{ start, end int32 }

// The first batch has a pair, a document of its own, and a group whose branches start at both ends of its trunk.
var forkedRuns = [][]run{
	{{0, 23}, {14, 27}, {0, 3}, {0, 9}, {1, 4}, {9, 12}, {6, 7}},
	{{0, 6}, {2, 5}},
}

// batch lays runs out for the graph of s. Each token of the whole documents has a label.
func (s sharing) batch(runs []run) engine.Tensors {
	lists, rng := map[string][]int32{}, rand.New(rand.NewPCG(1, 2))
	add := func(name string, x int32) { lists[name] = append(lists[name], x) }
	var trunk int32
	for _, r := range runs {
		if r.start == 0 {
			trunk = int32(len(lists["ids"]))
		}
		for position := range r.end {
			token := trunk + position
			if position >= r.start {
				token = int32(len(lists["ids"]))
				add("ids", rng.Int32N(37))
				add("keys", rng.Int32())
				add("positions", position)
				add("fold", int32(len(lists["spread"])))
			}
			add("spread", token)
			add("labels", rng.Int32N(37))
		}
	}
	lists["labelAt"] = slices.Clone(lists["spread"])
	if s == separate {
		forked := lists
		lists = map[string][]int32{"labels": forked["labels"]}
		for i, token := range forked["spread"] {
			add("labelAt", int32(i))
			for _, name := range []string{"ids", "keys", "positions"} {
				add(name, forked[name][token])
			}
		}
	}
	batch := engine.Tensors{}
	for name, list := range lists {
		batch[name] = tensor.FromInt32s(list, len(list))
	}
	return batch
}

// graph has the losses and their gradients. Its bounds are those of the first batch and a little more, times a factor.
func (s sharing) graph(m *Model, factor int) *graph.Graph {
	g := graph.New(string(s))
	input := func(name string, dim graph.Dim) graph.Value { return g.BatchInput(name, tensor.Int32, dim) }
	tokens, whole := graph.Packed("tokens", 60*factor, 3, 40*factor), graph.Packed("whole", 90*factor, 7, 30*factor)
	if s == separate {
		tokens = whole
	}
	m.Params.Train(input("keys", tokens))
	ids, positions := input("ids", tokens), input("positions", tokens)
	var forks Forks
	if s != separate {
		forks = Forks{Spread: input("spread", whole), Fold: input("fold", tokens), InAttention: s == branched}
	}
	states, _ := m.ForwardForks(ids, positions, forks)
	labels := graph.Dynamic("labels", 90)
	outputGradients(m, m.LossesOf(states, input("labelAt", labels), input("labels", labels)))
	return g
}

// run computes the first batch on one rank.
func (s sharing) run(t *testing.T, folder string, overrides object, options engine.Options) results {
	m, err := Load(folder, overrides, tensor.Float32)
	check(t, err)
	g := s.graph(m, 1)
	return harness{T: t, runner: startModel(t, m, folder, options, g)}.run(g, s.batch(forkedRuns[0]))
}

func eachSharing(t *testing.T, test func(*testing.T, sharing)) {
	for _, s := range []sharing{unfolded, branched} {
		t.Run(string(s), func(t *testing.T) { test(t, s) })
	}
}

func TestForksMatchSeparateDocuments(t *testing.T) {
	eachGolden(t, func(t *testing.T, folder string) {
		want := separate.run(t, folder, nil, engine.Options{})
		eachSharing(t, func(t *testing.T, s sharing) {
			compare(t, s.run(t, folder, nil, engine.Options{}), want, 1e-5)

			m, err := Load(folder, nil, tensor.Float32)
			check(t, err)
			axis := splitWidely(t, m)
			got, explanation := runAlong(t, axis, m, folder, engine.Options{Recompute: true}, s.graph(m, 1), s.batch(forkedRuns[0]))
			compare(t, got, want, 1e-5)
			if !sharesWithAllHeads(m) && strings.Contains(explanation, "implicit") {
				t.Errorf("forks add a gather between ranks:\n%s", explanation)
			}
		})
	})
}

func TestForksDropWhatSeparateDocumentsDo(t *testing.T) {
	for folder, overrides := range map[string]object{
		"testdata/gpt2":    {"embd_pdrop": 0.3, "attn_pdrop": 0.3, "resid_pdrop": 0.3},
		"testdata/gpt_oss": {"attention_dropout": 0.3}, // which has sinks and windows
	} {
		want := separate.run(t, folder, overrides, engine.Options{})
		eachSharing(t, func(t *testing.T, s sharing) {
			compare(t, s.run(t, folder, overrides, engine.Options{Recompute: true}), want, 1e-5)
		})
	}
}

func TestForksUnderExpertParallelism(t *testing.T) {
	for _, folder := range []string{"testdata/mixtral", "testdata/deepseek_v3", "testdata/qwen3_next"} {
		spreadOut := func(t *testing.T, s sharing) results {
			m, err := Load(folder, nil, tensor.Float32)
			check(t, err)
			axis := mesh.Axis{Name: "ep", Size: 2, Data: true}
			check(t, m.SpreadExperts(axis))
			got, _ := runAlong(t, axis, m, folder, engine.Options{}, s.graph(m, 1), s.batch(forkedRuns[0]), s.batch(forkedRuns[1]))
			return got
		}
		want := spreadOut(t, separate)
		eachSharing(t, func(t *testing.T, s sharing) { compare(t, spreadOut(t, s), want, 1e-5) })
	}
}

func TestForksOnADevice(t *testing.T) {
	d, err := engine.OpenDevice(tooltest.Device(), 1)
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	short := object{"num_hidden_layers": 1} // XLA takes seconds to compile a layer
	for _, name := range []string{"gpt_oss", "falcon_h1"} {
		t.Run(name, func(t *testing.T) {
			folder := "testdata/" + name
			got := unfolded.run(t, folder, short, engine.Options{Device: d})
			compare(t, got, separate.run(t, folder, short, engine.Options{}), 1e-5)
		})
	}
}

// The tokens are two thirds of the whole documents. A deep model's workspace is mostly what the backward pass saves, and would
// exceed that of separate documents if the copies for whole documents were saved beside their sources.
func TestSharedTokensAreSavedOnce(t *testing.T) {
	for _, c := range []struct {
		name    string
		sharing sharing
		most    float64
	}{
		{"qwen3", branched, 0.68},
		{"qwen3", unfolded, 0.8}, // attention's gradient needs its result for the whole documents
		{"qwen3_next", unfolded, 0.8},
	} {
		workspace := func(s sharing) float64 {
			m, err := Load("testdata/"+c.name, object{"num_hidden_layers": 16, "layer_types": nil}, tensor.Float32)
			check(t, err)
			program, err := engine.Compile(engine.Options{Threads: 1}, s.graph(m, 100))
			check(t, err)
			return float64(program.Memory().Workspace)
		}
		if share := workspace(c.sharing) / workspace(separate); share > c.most {
			t.Errorf("%s, %s, needs %.2f of the memory of separate documents", c.name, c.sharing, share)
		}
	}
}
