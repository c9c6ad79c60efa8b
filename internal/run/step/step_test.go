package step

import (
	"math"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/objective"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// excess minimises how far the loss is above that of the reference, and reports the reference's loss too.
var excess = objective.Objective{Name: "excess", Means: func(b objective.Batch) objective.Means {
	return objective.Means{
		objective.Loss: {Of: graph.Neg(b.LogProbs()), Per: objective.Answer},
		"a_reference":  {Of: graph.Neg(b.Reference(objective.Answer)), Per: objective.Answer, Weight: -1},
	}
}}

// twoSteps trains a model on three rows that are split between micro-batches as given.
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
	rows, _, err := must(feed.Load(ctx, at, c, model, 1)).Training(c, 1)
	gs := Build(loss.Loss{Objective: excess, Model: model}, c, must(layout, err), rows, nil)
	runner := must(must(engine.Compile(engine.Options{Mesh: must(layout.Mesh()), Layouts: gs.Layouts}, gs.All()...)).Start())
	t.Cleanup(func() { _ = runner.Close() })
	if err := must(weights.Open(ctx, at, model)).Load(ctx, runner); err != nil {
		t.Fatal(err)
	}
	steps := Runner{Graphs: gs, Engine: runner, Rank: comm.Alone(), Reference: new(loss.Reference)}
	scored := 0
	if err := steps.ScoreReference(ctx, []Span{{rows, 0, 2}}, func() bool { return false }, func(int, int) { scored++ }); err != nil {
		t.Fatal(err)
	}
	if scored != 1 {
		t.Errorf("the reference took %d steps, though the second has the rows of the first", scored)
	}
	var results [2]Result
	read := rows.Open(0)
	for n := range results {
		results[n] = must(steps.Run(ctx, must(read(ctx, n)), c.LearningRate))
	}
	return gs, results
}

func TestAnObjectiveMayHaveAReferenceAndMeasures(t *testing.T) {
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-5 }
	_, whole := twoSteps(t, "micro_batch_size: 3")
	gs, split := twoSteps(t, "micro_batch_size: 1, gradient_accumulation_steps: 3")
	reference := whole[0].Others["a_reference"]
	if !near(whole[0].Loss, 0) || !(whole[1].Loss < -0.1) || !(math.Abs(reference-math.Log(257)) < 0.5) {
		t.Errorf("got %+v, want a model that starts level with the reference and then beats it", whole)
	}
	for n, r := range split {
		if !near(r.Loss, whole[n].Loss) || !near(r.Others["a_reference"], reference) {
			t.Errorf("step %d in three parts has %+v, but in one %+v", n, r, whole[n])
		}
	}
	trained, roles := len(gs.Variables[Weight]), gs.Variables
	if len(roles[Frozen]) != 0 || len(roles[Optimizer]) != 2*trained+1 || len(roles[Accumulator]) != trained+2 {
		t.Errorf("%d weights have %d frozen twins, %d variables of state and %d accumulators",
			trained, len(roles[Frozen]), len(roles[Optimizer]), len(roles[Accumulator]))
	}
}
