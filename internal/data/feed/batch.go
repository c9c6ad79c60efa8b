package feed

import (
	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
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
type Shape struct{ Tokens, Labels graph.Dim }

// NewShape returns the shape of micro-batches up to that size.
func NewShape(largest dataset.Counts) Shape {
	tokens := graph.Packed("tokens", largest.Tokens, largest.Rows, largest.Longest)
	return Shape{tokens, graph.Dynamic("labels", largest.Labels)}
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
