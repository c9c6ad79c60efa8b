package infer

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// maxLogits bounds the logits that exist at a time.
const maxLogits = 16 << 20

// sureLoss is a little less than ln 2. A label with a lower loss has over half of the probability, so it is the likeliest
// token, and its logits need not be looked at.
const sureLoss = 0.69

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

// NewScorer returns a scorer for micro-batches up to that size. Its loss is the one that training computes.
func NewScorer(model *family.Model, largest dataset.Counts) *Scorer {
	s := &Scorer{body: graph.New("losses"), head: graph.New("likeliest")}
	b := feed.NewShape(largest).Declare(s.body)
	hidden := graph.Gather(model.Hidden(b.IDs, b.Positions), b.LabelAt)
	s.body.Output(states, hidden)
	s.body.Output(outLosses, model.CrossEntropy(hidden, b.Labels))

	s.chunk = max(1, min(largest.Labels, maxLogits/model.Vocabulary))
	g, rows := s.head, graph.Dynamic("labels", s.chunk)
	logits := model.Logits(g.Input(states, hidden.DType(), rows, graph.Fixed(model.Width)))
	isTop := graph.Equal(logits, graph.Reshape(graph.Max(logits, 1), rows, graph.Fixed(1)))
	// Of tokens that tie, the first is chosen. It has the highest of the negated ids.
	negated := graph.Neg(graph.Cast(g.Iota(logits.Dim(1)), tensor.Float32))
	chosen := graph.Neg(graph.Max(graph.Select(isTop, negated, g.Scalar(math.Inf(-1))), 1))
	g.Output(outCorrect, graph.Equal(chosen, graph.Cast(g.Input(feed.Labels, tensor.Int32, rows), tensor.Float32)))
	return s
}

// Graphs returns what the runner's program must have.
func (s *Scorer) Graphs() []*graph.Graph { return []*graph.Graph{s.body, s.head} }

// Add adds a micro-batch, whose labels must be in the model's vocabulary, to the tally.
func (s *Scorer) Add(ctx context.Context, runner *engine.Runner, b *dataset.MicroBatch, tally *Tally) error {
	outputs, err := runner.Run(s.body, feed.Tensors(b))
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	var doubtful []int
	for i, loss := range outputs[outLosses].Float32s() {
		tally.Loss += float64(loss)
		if loss < sureLoss {
			tally.Correct++
		} else {
			doubtful = append(doubtful, i)
		}
	}
	tally.Labels += len(b.Labels)
	all := outputs[states]
	size := all.Shape()[1] * all.DType().Size()
	for chunk := range slices.Chunk(doubtful, s.chunk) {
		rows, labels := tensor.New(all.DType(), len(chunk), all.Shape()[1]), make([]int32, len(chunk))
		for j, i := range chunk {
			copy(rows.Bytes()[j*size:], all.Bytes()[i*size:][:size])
			labels[j] = b.Labels[i]
		}
		scores, err := runner.Run(s.head, engine.Tensors{states: rows, feed.Labels: feed.Vector(labels...)})
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		for _, correct := range scores[outCorrect].Float32s() {
			tally.Correct += int(correct)
		}
	}
	return nil
}
