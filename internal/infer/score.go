package infer

import (
	"context"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// maxLogits bounds the logits that exist at a time.
const maxLogits = 16 << 20

// A Tally sums over label tokens.
type Tally struct {
	Loss float64
	// Correct counts the labels that greedy decoding would choose.
	Labels, Correct int
}

// A Scorer measures how well a model predicts labels.
type Scorer struct {
	body, head *graph.Graph
	chunk      int // the most labels in a run of head
}

// NewScorer returns a scorer for micro-batches up to that size.
func NewScorer(model *family.Model, largest dataset.Counts) *Scorer {
	s := &Scorer{body: graph.New("states"), head: graph.New("scores")}
	g, tokens := s.body, graph.Packed("tokens", largest.Tokens, largest.Rows, largest.Longest)
	hidden := model.Hidden(g.Input(inIDs, tensor.Int32, tokens), g.Input(inPositions, tensor.Int32, tokens))
	g.Output(states, graph.Gather(hidden, g.Input(inAt, tensor.Int32, graph.Dynamic("labels", largest.Labels))))

	s.chunk = max(1, min(largest.Labels, maxLogits/model.Vocabulary))
	g, rows := s.head, graph.Dynamic("labels", s.chunk)
	logits := model.Logits(g.Input(states, hidden.DType(), rows, graph.Fixed(model.Width)))
	column := func(x graph.Value) graph.Value { return graph.Reshape(x, rows, graph.Fixed(1)) }
	ids := graph.Cast(g.Iota(logits.Dim(1)), tensor.Float32)
	labels := column(graph.Cast(g.Input(inLabels, tensor.Int32, rows), tensor.Float32))
	picked := graph.Sum(graph.Select(graph.Equal(ids, labels), logits, g.Scalar(0)), 1)
	top := graph.Max(logits, 1)
	logSum := graph.Log(graph.Sum(graph.Exp(graph.Sub(logits, column(top))), 1))
	g.Output(outLosses, graph.Add(graph.Sub(top, picked), logSum))
	// Of tokens that tie, the first is chosen.
	earlier := graph.Sum(graph.Mul(graph.Equal(logits, column(top)), graph.Less(ids, labels)), 1)
	g.Output(outCorrect, graph.Mul(graph.Equal(picked, top), graph.Equal(earlier, g.Scalar(0))))
	return s
}

// Graphs returns what the runner's program must have.
func (s *Scorer) Graphs() []*graph.Graph { return []*graph.Graph{s.body, s.head} }

// Add adds a micro-batch, whose labels must be in the model's vocabulary, to the tally.
func (s *Scorer) Add(ctx context.Context, runner *engine.Runner, b *dataset.MicroBatch, tally *Tally) error {
	outputs, err := runner.Run(s.body, engine.Tensors{
		inIDs: vector(b.IDs...), inPositions: vector(b.Positions...), inAt: vector(b.LabelAt...),
	})
	if err != nil {
		return err
	}
	all := outputs[states]
	width := all.Shape()[1]
	rowBytes := width * all.DType().Size()
	for first := 0; first < len(b.Labels); first += s.chunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		end := min(first+s.chunk, len(b.Labels))
		scores, err := runner.Run(s.head, engine.Tensors{
			states:   tensor.FromBytes(all.DType(), all.Bytes()[first*rowBytes:end*rowBytes], end-first, width),
			inLabels: vector(b.Labels[first:end]...),
		})
		if err != nil {
			return err
		}
		for i, correct := range scores[outCorrect].Float32s() {
			tally.Loss += float64(scores[outLosses].Float32s()[i])
			tally.Labels, tally.Correct = tally.Labels+1, tally.Correct+int(correct)
		}
	}
	return nil
}
