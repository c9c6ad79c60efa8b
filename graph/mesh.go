package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// BatchInput declares an input of which each position along the mesh's data axes supplies
// its own, with its own lengths. Ranks that differ only along other axes supply the same.
//
// What is computed from it stays with that batch, and so does an Output of it. It reaches a
// variable only as a gradient or through SumBatches, unless that is a batch variable. On one
// rank it is an ordinary Input.
func (g *Graph) BatchInput(name string, dtype tensor.DType, dims ...Dim) Value {
	return g.leaf(ir.Input, ir.Port{Name: name, Type: ir.Type{DType: dtype, Shape: shapeOf(dims)}, Batch: true})
}

// NewBatchVariable returns a variable of which each position along the mesh's data axes has its own, such as a cache for
// decoding. It may be written with what depends on a BatchInput, and what is read from it counts as such. Its layout may
// split it only along the other axes.
func NewBatchVariable(name string, dtype tensor.DType, shape ...int) *Variable {
	return (*Variable)(ir.NewBatchVariable(name, ir.Type{DType: dtype, Shape: ir.FixedShape(shape...)}))
}

// SumBatches returns the sum of x over the batches of one run. On one rank that is x.
func SumBatches(x Value) Value { return apply("SumBatches", ir.SumBatches, nil, x) }

// Redistribute returns x, placed as the layout says along the axes that it names and as
// before along the others. The logical value does not change, and the gradient travels back
// to where x lay. The compiler moves values by itself wherever an op needs it; this is for
// choosing where. Without a mesh it does nothing.
func Redistribute(x Value, layout mesh.Layout) Value {
	if len(layout) == 0 {
		return x
	}
	return derive("Redistribute", func(b *ir.Builder, args []*ir.Value) *ir.Value {
		return b.Redistribute(args[0], layout)
	}, x)
}
