package step

import (
	"math"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/objective"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// excess minimises how far the loss is above that of a second model, and reports that model's loss too.
type excess struct {
	objective.Supervised
	reference *assemble.Model
}

func (e excess) Models() []*assemble.Model { return []*assemble.Model{e.Model, e.reference} }

func (e excess) Sums(b feed.Batch) map[string]objective.Sum {
	reference := objective.Supervised{Model: e.reference}.Sums(b)[objective.Loss]
	reference.Weight = -1
	return map[string]objective.Sum{objective.Loss: e.Supervised.Sums(b)[objective.Loss], "a_reference": reference}
}

// twoSteps trains a model beside a frozen copy of itself, on three rows that are split between micro-batches as given.
func twoSteps(t *testing.T, batching string) (*Graphs, [2]Result) {
	t.Helper()
	c := must(config.Parse(`{base_model: ../../config/starter/files/from-scratch/tiny-llama, datasets: [{path: rows}],
learning_rate: 0.01, bf16: false, max_steps: 2, `+batching+`}`, nil))
	c = must(c.WithRows("rows", []byte(`{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}
{"input_ids": [4, 5, 6, 7, 8], "labels": [4, 5, 6, 7, 8]}
{"input_ids": [9, 1], "labels": [9, 1]}
`)))
	ctx, at, layout := t.Context(), site.Alone(1), must(c.Layout(1))
	model := must(assemble.Open(ctx, at, assemble.SpecOf(c)))
	o := excess{objective.Supervised{Model: model}, must(model.Build(model.Spec.Base()))}
	for _, p := range o.reference.Params.All() {
		p.Freeze()
	}
	rows, _, err := must(feed.Load(ctx, at, c, model, 1)).Training(c, 1)
	gs := Build(o, c, must(layout, err), rows.Bounds(), dataset.Counts{})
	runner := must(must(engine.Compile(engine.Options{Mesh: must(layout.Mesh()), Layouts: gs.Layouts}, gs.All()...)).Start())
	t.Cleanup(func() { _ = runner.Close() })
	for _, m := range o.Models() {
		if err := must(weights.Open(ctx, at, m)).Load(ctx, runner); err != nil {
			t.Fatal(err)
		}
	}
	var results [2]Result
	read := rows.Open(0)
	for n := range results {
		results[n] = must(gs.Run(ctx, runner, must(read(ctx, n)), c.LearningRate))
	}
	return gs, results
}

func TestAnObjectiveMayHaveSeveralModelsAndMeasures(t *testing.T) {
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-5 }
	_, whole := twoSteps(t, "micro_batch_size: 3")
	gs, split := twoSteps(t, "micro_batch_size: 1, gradient_accumulation_steps: 3")
	reference := whole[0].Others["a_reference"]
	if !near(whole[0].Loss, 0) || !(whole[1].Loss < -0.1) || !(math.Abs(reference-math.Log(257)) < 0.5) {
		t.Errorf("got %+v, want a model that starts level with its random copy and then beats it", whole)
	}
	for n, r := range split {
		if !near(r.Loss, whole[n].Loss) || !near(r.Others["a_reference"], reference) {
			t.Errorf("step %d in three parts has %+v, but in one %+v", n, r, whole[n])
		}
	}
	trained, roles := len(gs.Variables[Weight]), gs.Variables
	if len(roles[Frozen]) != trained || len(roles[Optimizer]) != 2*trained+1 || len(roles[Accumulator]) != trained+2 {
		t.Errorf("%d weights have %d frozen twins, %d variables of state and %d accumulators",
			trained, len(roles[Frozen]), len(roles[Optimizer]), len(roles[Accumulator]))
	}
}
