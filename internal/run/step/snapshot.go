package step

import (
	"cmp"
	"context"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/run/loss"
)

const outLogProbs = "log_probs"

// A snapshot is the reference of a run whose answers are not known before it starts: a frozen copy of the weights that train.
// It scores in a graph of its own. Beside the model, it would share the gathers of the frozen weights, and so keep them all.
type snapshot struct {
	take, score *graph.Graph
	pass        *loss.Pass
}

func (gs *Graphs) addSnapshot(l loss.Loss, largest dataset.Counts) {
	s := &snapshot{take: graph.New("snapshot"), score: graph.New("reference")}
	types, copies := readTypes(l.Model, graph.New("trial")), map[*graph.Variable]*graph.Variable{}
	for _, t := range gs.trained {
		v := t.Variable
		copies[v] = graph.NewVariable("reference."+v.Name(), cmp.Or(types[v], v.DType()), v.Shape()...)
		gs.add(Frozen, copies[v], gs.Layouts[v])
		s.take.Write(copies[v], graph.Cast(s.take.Read(v), copies[v].DType()))
	}
	s.pass = l.In(s.score, largest)
	s.score.Substitute(copies, func() { s.score.Output(outLogProbs, s.pass.LogProbs()) })
	gs.snapshot = s
}

// NeedsSnapshot reports whether the run keeps a copy of the weights that it started from.
func (gs *Graphs) NeedsSnapshot() bool { return gs.snapshot != nil }

// TakeSnapshot makes the present weights the reference, if the run keeps a copy.
func (r Runner) TakeSnapshot(ctx context.Context) (err error) {
	if r.NeedsSnapshot() {
		_, err = r.call(ctx, r.snapshot.take, nil)
	}
	return err
}

// scoreSnapshot returns the reference's log-probability of each label, if the run keeps a copy.
func (r Runner) scoreSnapshot(ctx context.Context, b *dataset.MicroBatch) ([]float32, error) {
	if !r.NeedsSnapshot() {
		return nil, nil
	}
	outputs, err := r.call(ctx, r.snapshot.score, r.snapshot.pass.Tensors(loss.Given{MicroBatch: b}))
	if err != nil {
		return nil, err
	}
	return outputs[outLogProbs].Float32s(), nil
}
