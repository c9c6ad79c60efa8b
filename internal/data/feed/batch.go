package feed

import (
	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// The names of the inputs through which a graph gets a micro-batch.
const (
	IDs       = "ids"
	Positions = "positions"
	LabelAt   = "label_at"
	Labels    = "labels"
)

// A Shape holds the lengths that vary between micro-batches. They are bounded by the largest, so one compiled program
// serves every packing.
type Shape struct {
	Tokens, Labels, Rows graph.Dim
	Pairs                bool // each row is two documents
	// Forks says that documents share their starts, as a pair's do. Whole is then the tokens of all documents.
	Forks bool
	Whole graph.Dim
	Top   graph.Dim // the most of a teacher's likeliest tokens that a label has
}

// NewShape returns the shape of micro-batches of texts up to that size.
func NewShape(largest dataset.Counts) Shape { return ShapeFor(objective.Objective{}, largest) }

// ShapeFor returns the shape of an objective's micro-batches up to that size.
func ShapeFor(o objective.Objective, largest dataset.Counts) Shape {
	s := Shape{Rows: graph.Dynamic("rows", largest.Rows), Pairs: o.Rows == dataset.Pairs || o.Rows == dataset.RatedPairs}
	documents, longest, labels := largest.Rows, largest.Longest, largest.Labels
	branches := largest.Rows // the most that share a start
	if s.Pairs {
		documents, branches = 2*documents, 2
	}
	s.Forks = s.Pairs || o.Rows == objective.Prompts
	if s.Forks {
		s.Whole = graph.Packed("whole", largest.Whole, documents, longest)
		longest = min(branches*longest, largest.Tokens)
	}
	if o.ScorePrompts {
		labels = min(labels+largest.Prompt, largest.Tokens)
	}
	s.Tokens, s.Labels = graph.Packed("tokens", largest.Tokens, documents, longest), graph.Dynamic("labels", labels)
	s.Top = graph.Fixed(largest.Top)
	return s
}

// A Batch is a [dataset.MicroBatch] as a graph sees it.
type Batch struct{ IDs, Positions, LabelAt, Labels graph.Value }

// Declare makes a rank's micro-batch the input of g.
func (s Shape) Declare(g *graph.Graph) Batch {
	return Batch{
		g.BatchInput(IDs, tensor.Int32, s.Tokens), g.BatchInput(Positions, tensor.Int32, s.Tokens),
		g.BatchInput(LabelAt, tensor.Int32, s.Labels), g.BatchInput(Labels, tensor.Int32, s.Labels),
	}
}

// Tensors returns the values for the inputs that Declare makes.
func Tensors(b *dataset.MicroBatch) engine.Tensors {
	return engine.Tensors{
		IDs: Vector(b.IDs...), Positions: Vector(b.Positions...), LabelAt: Vector(b.LabelAt...), Labels: Vector(b.Labels...),
	}
}

// Vector returns a tensor of the values.
func Vector(values ...int32) *tensor.Tensor { return tensor.FromInt32s(values, len(values)) }
