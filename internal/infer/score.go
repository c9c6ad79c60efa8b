package infer

import (
	"cmp"
	"context"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// maxLogits bounds the logits that exist at a time.
const maxLogits = 16 << 20

// The names of the scorer's own inputs and outputs.
const (
	states     = "states"
	outLosses  = "losses"
	outCorrect = "correct"
)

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
	b := feed.NewShape(largest).Declare(s.body)
	hidden := graph.Gather(model.Hidden(b.IDs, b.Positions), b.LabelAt)
	s.body.Output(states, hidden)

	s.chunk = max(1, min(largest.Labels, maxLogits/model.Vocabulary))
	g, rows := s.head, graph.Dynamic("labels", s.chunk)
	logits := model.Logits(g.Input(states, hidden.DType(), rows, graph.Fixed(model.Width)))
	labels := g.Input(feed.Labels, tensor.Int32, rows)
	g.Output(outLosses, graph.CrossEntropy(logits, labels))
	column := func(x graph.Value) graph.Value { return graph.Reshape(x, rows, graph.Fixed(1)) }
	ids, label := graph.Cast(g.Iota(logits.Dim(1)), tensor.Float32), column(graph.Cast(labels, tensor.Float32))
	isTop := graph.Equal(logits, column(graph.Max(logits, 1)))
	// Of tokens that tie, the first is chosen. So the label counts 1 if it is on top, and any token before it spoils that.
	votes := graph.Mul(isTop, graph.Sub(graph.Equal(ids, label), graph.Less(ids, label)))
	g.Output(outCorrect, graph.Equal(graph.Sum(votes, 1), g.Scalar(1)))
	return s
}

// Graphs returns what the runner's program must have.
func (s *Scorer) Graphs() []*graph.Graph { return []*graph.Graph{s.body, s.head} }

// Add adds a micro-batch, whose labels must be in the model's vocabulary, to the tally.
func (s *Scorer) Add(ctx context.Context, runner *engine.Runner, b *dataset.MicroBatch, tally *Tally) error {
	outputs, err := runner.Run(s.body, feed.Tensors(b))
	if err != nil {
		return err
	}
	all := outputs[states]
	width := all.Shape()[1]
	rowBytes := width * all.DType().Size()
	for first := 0; first < len(b.Labels); first += s.chunk {
		end := min(first+s.chunk, len(b.Labels))
		scores, err := runner.Run(s.head, engine.Tensors{
			states:      tensor.FromBytes(all.DType(), all.Bytes()[first*rowBytes:end*rowBytes], end-first, width),
			feed.Labels: feed.Vector(b.Labels[first:end]...),
		})
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		for i, correct := range scores[outCorrect].Float32s() {
			tally.Loss += float64(scores[outLosses].Float32s()[i])
			tally.Correct += int(correct)
			tally.Labels++
		}
	}
	return nil
}
