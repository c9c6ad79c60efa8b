package family

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// runSplit computes the losses and gradients with the model split between as many ranks as its heads and experts allow.
func runSplit(t *testing.T, folder string, options engine.Options) (got results, explanation string) {
	m, err := Load(folder, nil, tensor.Float32)
	check(t, err)
	ranks := m.kvHeads[0]
	for slices.ContainsFunc(append(m.kvHeads, m.Experts), func(count int) bool { return count%ranks != 0 }) {
		ranks--
	}
	check(t, m.Parallelize("tp", ranks))
	options.Mesh, err = mesh.New(mesh.Axis{Name: "tp", Size: ranks})
	check(t, err)
	options.Layouts = map[*graph.Variable]mesh.Layout{}
	for _, p := range m.Params.All() {
		for _, piece := range p.Pieces() {
			options.Layouts[piece.Variable] = piece.Layout
		}
	}
	g := lossGraph(m, false)
	program, err := engine.Compile(options, g)
	check(t, err)
	source, _, err := m.Bind(openWeights(t, folder))
	check(t, err)

	batch, got := readBatch(t), results{}
	check(t, engine.Launch(t.Context(), ranks, func(_ context.Context, rank *engine.Rank) error {
		runner, err := program.StartOn(rank)
		if err != nil {
			return err
		}
		for _, p := range m.Params.All() {
			for _, piece := range p.Pieces() {
				err = errors.Join(err, runner.Fill(piece.Variable, func(offset []int, part *tensor.Tensor) error {
					for d := range offset {
						offset[d] += piece.Offset[d]
					}
					return source.Fill(p, offset, part)
				}))
			}
		}
		outputs, runErr := runner.Run(g, batch)
		for name, output := range outputs {
			if rank.ID() == 0 {
				got[name] = output.Float32s()
			}
		}
		return errors.Join(err, runErr, runner.Close())
	}))
	return got, program.Explain()
}

func TestTensorParallelModelsMatchTransformers(t *testing.T) {
	eachGolden(t, func(t *testing.T, folder string) {
		m, err := Load(folder, nil, tensor.Float32)
		check(t, err)
		want := harness{T: t, model: m}.golden(folder)
		// Every rank needs all of an indexer's query and keys, and the B and C of a recurrence with one group.
		sharesWithAllHeads := m.config.has("indexer_budget") || m.settings != nil && m.settings.mamba.groups == 1
		for _, options := range []engine.Options{{}, {Recompute: true}, {Unfused: true}} {
			got, explanation := runSplit(t, folder, options)
			compare(t, got, want, 1e-5)
			if !options.Unfused && !sharesWithAllHeads && strings.Contains(explanation, "implicit") {
				t.Errorf("the table leaves a gather that nobody asked for:\n%s", explanation)
			}
		}
	})
}

func TestHeadsThatDoNotDivideAreRefused(t *testing.T) {
	m, err := parse("config.json", []byte(`{"model_type": "llama", "num_key_value_heads": 8}`), nil, tensor.Float32, nil)
	check(t, err)
	wantError(t, m.Parallelize("tp", 3), "3 does not divide the model's 8 key-value heads; use one of 1, 2, 4, 8")
	m.kvHeads[1] = 6
	wantError(t, m.Parallelize("tp", 4), "4 does not divide the model's 6 key-value heads; use one of 1, 2")
}
