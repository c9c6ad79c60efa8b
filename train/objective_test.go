package train

import (
	"cmp"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/objective"
)

// weighted multiplies each label's cross-entropy by its row's weight.
var weighted = objective.Objective{Name: "weighted", Columns: []string{"weight"}, Means: func(b objective.Batch) objective.Means {
	weights := b.Column("weight")
	return objective.Means{
		objective.Loss: {Of: graph.Neg(graph.Mul(b.ByLabel(weights), b.LogProbs())), Per: objective.Answer},
		"length":       {Of: graph.Mul(weights, b.Lengths(objective.Answer)), Among: weights},
	}
}}

func runWith(t *testing.T, o objective.Objective, ranks int, changes settings) (logs []Metrics, _ error) {
	t.Helper()
	cfg, err := configure(t, changes).WithObjective(o)
	if err != nil {
		return nil, err
	}
	_, err = Run(t.Context(), cfg, Options{Ranks: ranks, Log: func(m Metrics) { logs = append(logs, m) }})
	return logs, err
}

func TestAnObjectiveReadsItsRowsColumns(t *testing.T) {
	a, b := row(9, 4), row(6, 2)
	// With a weight of 2 a row counts as two copies do, and with 0 it only adds its labels to the divisor.
	want := succeed(t, settings{"datasets": dataOf(t, a, a, b), "micro_batch_size": 3, "max_steps": 2, "optimizer": "sgd"}).logs
	rows := dataOf(t, a.with(settings{"weight": 2}), b.with(settings{"weight": true}), row(7, 4).with(settings{"weight": "0"}))
	for ranks, size := range map[int]int{1: 3, 3: 1} {
		got := must(runWith(t, weighted, ranks, settings{"datasets": rows, "micro_batch_size": size, "max_steps": 2, "optimizer": "sgd"}))
		for i, m := range got {
			wantNear(t, "the loss", m.Loss, want[i].Loss, 1e-5)
			wantNear(t, "the gradient's norm", m.GradNorm, want[i].GradNorm, 1e-5)
			wantNear(t, "the mean length", m.Measures["length"], 10.0/3, 1e-6)
		}
	}
}

func TestEvaluateMeasuresAProgramsOwnObjective(t *testing.T) {
	rows := dataOf(t, row(9, 4).with(settings{"weight": 2}), row(6, 2).with(settings{"weight": 1}))
	cfg := must(configure(t, settings{"datasets": rows, "micro_batch_size": 2, "max_steps": 2}).WithObjective(weighted))
	var first float64
	must(Run(t.Context(), cfg, Options{Log: func(m Metrics) { first = cmp.Or(first, m.Loss) }}))
	got := must(Evaluate(t.Context(), cfg, Options{}, EvaluateOptions{}))[0]
	wantNear(t, "the base's loss", got.Base.Loss, first, 1e-6)
	if !(got.Tuned.Loss < first) || got.Tuned.Measures["length"] != 10.0/3 {
		t.Errorf("got %+v, from a loss of %v", got.Tuned, first)
	}
}

func TestAFaultyObjectiveIsRefused(t *testing.T) {
	giving := func(means func(objective.Batch) objective.Means) objective.Objective {
		return objective.Objective{Name: "faulty", Means: means}
	}
	of := func(terms func(objective.Batch) graph.Value) objective.Objective {
		return giving(func(b objective.Batch) objective.Means { return objective.Means{objective.Loss: {Of: terms(b)}} })
	}
	rows := settings{"datasets": dataOf(t, row(5, 2).with(settings{"weight": 1}), row(5, 2).with(settings{"weight": "heavy"}))}
	for want, c := range map[string]struct {
		objective.Objective
		settings
	}{
		"needs a Name":                      {objective.Objective{}, nil},
		"rl: the program has an objective":  {weighted, settings{"rl": "dpo"}},
		`line 1: no column "weight"`:        {weighted, nil},
		`line 2: column "weight" must`:      {weighted, rows},
		`"loss" is missing`:                 {giving(func(objective.Batch) objective.Means { return nil }), nil},
		"not among the objective's Columns": {of(func(b objective.Batch) graph.Value { return b.Column("score") }), nil},
		"Rejected needs Pairs":              {of(func(b objective.Batch) graph.Value { return b.ByRow(b.LogProbs(), objective.Rejected) }), nil},
		"needs rows that are Verdicts":      {of(objective.Batch.KL), nil},
		"the log already uses": {giving(func(b objective.Batch) objective.Means {
			return objective.Means{objective.Loss: {Of: b.LogProbs()}, "epoch": {Of: b.LogProbs()}}
		}), nil},
	} {
		_, err := runWith(t, c.Objective, 1, c.settings)
		wantError(t, err, want)
	}
}
