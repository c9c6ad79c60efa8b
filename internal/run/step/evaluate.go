package step

import (
	"context"
	"maps"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// An evaluation is the graph that measures a micro-batch, and trains nothing.
type evaluation struct {
	graph     *graph.Graph
	pass      *loss.Pass
	sums      map[string]loss.Sum
	dataRanks int
}

func newEvaluation(l loss.Loss, largest dataset.Counts, dataRanks int) *evaluation {
	g := graph.New("evaluate")
	// Each data rank's sums come out on their own, so that they are added in one order under any layout.
	own := g.BatchInput(inOwn, tensor.Float32, graph.Fixed(dataRanks))
	e := &evaluation{graph: g, pass: l.In(g, largest), dataRanks: dataRanks}
	e.sums = e.pass.Sums()
	for _, name := range slices.Sorted(maps.Keys(e.sums)) {
		g.Output(name, graph.SumBatches(graph.Mul(own, e.sums[name].Value)))
	}
	return e
}

// A Tally is the measures of some rows, as they are added up. The zero value has none.
type Tally struct {
	sums map[string]float64
	size dataset.Counts
}

// Add adds another tally's rows.
func (t *Tally) Add(other Tally) {
	if t.sums == nil {
		t.sums = map[string]float64{}
	}
	for name, sum := range other.sums {
		t.sums[name] += sum
	}
	t.size = t.size.Plus(other.size)
}

// Means returns the loss of a tally, and its other measures.
func (gs *Graphs) Means(t Tally) (total float64, others map[string]float64) {
	sums := gs.evaluation.sums
	others = map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		others[name] = t.sums[name] / float64(max(1, sums[name].Per(t.size)))
		if weight := sums[name].Weight; weight != 0 {
			total += weight * others[name]
		}
	}
	total += others[objective.Loss]
	delete(others, objective.Loss)
	loss.Finish(others)
	return total, others
}

// Evaluate makes one pass over a set. After each step it tells goOn how many tokens that has measured, and it returns at once
// if that says not to go on.
func (r Runner) Evaluate(ctx context.Context, set *feed.Fixed, goOn func(tokens int) (bool, error)) (t Tally, err error) {
	sweep := func(do func(feed.Step) error) (finished bool, _ error) {
		read := set.Open(r.DataRank)
		for n := range set.Steps {
			s, err := read(ctx, n)
			if err != nil {
				return false, err
			}
			before := t.size.Tokens
			if err := do(s); err != nil {
				return false, err
			}
			if proceed, err := goOn(t.size.Tokens - before); err != nil || !proceed {
				return false, err
			}
		}
		return true, nil
	}
	var drift drift // of the whole set, since its steps depend on the layout
	if r.NeedsKL() {
		if finished, err := sweep(func(s feed.Step) error { return r.addDrift(ctx, s, &drift) }); !finished {
			return t, err
		}
	}
	given := loss.Given{Reference: r.Reference, KL: drift.kl()}
	t.sums = map[string]float64{}
	_, err = sweep(func(s feed.Step) error { return r.measure(ctx, s, given, &t) })
	return t, err
}

func (r Runner) measure(ctx context.Context, s feed.Step, given loss.Given, t *Tally) error {
	e := r.evaluation
	own := tensor.New(tensor.Float32, e.dataRanks)
	own.Float32s()[r.DataRank] = 1
	for given.MicroBatch = range s.Batches {
		inputs := e.pass.Tensors(given)
		inputs[inOwn] = own
		outputs, err := r.call(ctx, e.graph, inputs)
		if err != nil {
			return err
		}
		for name, sums := range outputs {
			for _, sum := range sums.Float32s() {
				t.sums[name] += float64(sum)
			}
		}
	}
	t.size = t.size.Plus(s.Size)
	return nil
}
