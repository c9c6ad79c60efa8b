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

// splitWidely splits a model between as many ranks as its heads and experts allow.
func splitWidely(t *testing.T, m *Model) mesh.Axis {
	ranks := m.kvHeads[0]
	for slices.ContainsFunc(append(m.kvHeads, m.Experts), func(count int) bool { return count%ranks != 0 }) {
		ranks--
	}
	check(t, m.Parallelize("tp", ranks))
	return mesh.Axis{Name: "tp", Size: ranks}
}

// runSplit computes the losses and gradients under tensor parallelism.
func runSplit(t *testing.T, folder string, options engine.Options) (got results, explanation string) {
	m, err := Load(folder, nil, tensor.Float32)
	check(t, err)
	axis := splitWidely(t, m)
	return runAlong(t, axis, m, folder, options, lossGraph(m, false), readBatch(t))
}

// runAlong returns the first rank's results of a graph of m, which has been split along an axis. The ranks take the batches in turn.
func runAlong(
	t *testing.T, axis mesh.Axis, m *Model, folder string, options engine.Options, g *graph.Graph, batches ...engine.Tensors,
) (got results, explanation string) {
	var err error
	options.Mesh, err = mesh.New(axis)
	check(t, err)
	options.Layouts = map[*graph.Variable]mesh.Layout{}
	for _, p := range m.Params.All() {
		for _, piece := range p.Pieces() {
			options.Layouts[piece.Variable] = piece.Layout
		}
	}
	program, err := engine.Compile(options, g)
	check(t, err)
	source, _, err := m.Bind(openWeights(t, folder))
	check(t, err)

	got = results{}
	check(t, engine.Launch(t.Context(), axis.Size, func(_ context.Context, rank *engine.Rank) error {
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
		outputs, runErr := runner.Run(g, batches[rank.ID()%len(batches)])
		for name, output := range outputs {
			if rank.ID() == 0 {
				got[name] = output.Float32s()
			}
		}
		return errors.Join(err, runErr, runner.Close())
	}))
	return got, program.Explain()
}

// sharesWithAllHeads reports whether every rank needs all of a value: an indexer's query and keys, or the B and C of a
// recurrence with one group.
func sharesWithAllHeads(m *Model) bool {
	return m.config.has("indexer_budget") || m.settings != nil && m.settings.mamba.groups == 1
}

func TestTensorParallelModelsMatchTransformers(t *testing.T) {
	eachGolden(t, func(t *testing.T, folder string) {
		m, err := Load(folder, nil, tensor.Float32)
		check(t, err)
		want := harness{T: t, model: m}.golden(folder)
		for _, options := range []engine.Options{{}, {Recompute: true}, {Unfused: true}} {
			got, explanation := runSplit(t, folder, options)
			compare(t, got, want, 1e-5)
			if !options.Unfused && !sharesWithAllHeads(m) && strings.Contains(explanation, "implicit") {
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
