package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Dim is the length of one dimension of a value. Dims can be compared with ==.
type Dim ir.DimHandle

func wrap(dim ir.Dim) Dim { return Dim(dim.Handle()) }

func (d Dim) unwrap() ir.Dim { return ir.DimHandle(d).Dim() }

// Fixed returns a dimension of a constant size.
func Fixed(size int) Dim { return wrap(ir.Fixed(size)) }

// Dynamic returns a new dimension whose length, at most bound, each run takes from its
// inputs. Memory is planned for the bound and work is done for the actual length.
func Dynamic(name string, bound int) Dim {
	return wrap(ir.Dim{Size: bound, Extent: &ir.Extent{Name: name}})
}

// Steady is Dynamic for a dimension that XLA always pads to its bound, so that the kernels, and with them the bits of each
// row's results, never change with its length.
func Steady(name string, bound int) Dim {
	return wrap(ir.Dim{Size: bound, Extent: &ir.Extent{Name: name, Steady: true}})
}

// Packed is Dynamic for tokens that form at most that many documents, none longer than longest. On a GPU, Attention then
// takes less time and memory, and a run fails if its positions break those bounds.
func Packed(name string, bound, documents, longest int) Dim {
	extent := &ir.Extent{Name: name, Documents: ir.Documents{Most: max(0, documents), Longest: max(0, longest)}}
	return wrap(ir.Dim{Size: bound, Extent: extent})
}

// Size returns the length of a fixed dimension, or the bound of a dynamic one.
func (d Dim) Size() int { return d.unwrap().Size }

// Longest returns the most tokens that one document along the dimension can have.
func (d Dim) Longest() int {
	if extent := d.unwrap().Extent; extent != nil && extent.Documents.Longest > 0 {
		return min(d.Size(), extent.Documents.Longest)
	}
	return d.Size()
}

// String returns the size, with the name of a dynamic dimension.
func (d Dim) String() string { return d.unwrap().String() }

func shapeOf(dims []Dim) ir.Shape {
	shape := make(ir.Shape, len(dims))
	for i, d := range dims {
		shape[i] = d.unwrap()
	}
	return shape
}

// Value is a tensor that a graph will compute. After an error ops return invalid
// values, which are safe to use and report no type and no dimensions.
type Value struct {
	g *Graph
	v *ir.Value
}

func (x Value) typ() ir.Type {
	if x.v == nil {
		return ir.Type{}
	}
	return x.v.Type
}

// Graph returns the graph that x belongs to.
func (x Value) Graph() *Graph { return x.g }

// DType returns the type of the elements.
func (x Value) DType() tensor.DType { return x.typ().DType }

// Dims returns the logical shape.
func (x Value) Dims() []Dim {
	dims := make([]Dim, x.typ().Rank())
	for i, dim := range x.typ().Shape {
		dims[i] = wrap(dim)
	}
	return dims
}

// Dim returns dimension i. As everywhere in this package, -1 is the last. Asking for
// one that x lacks is an error of the graph.
func (x Value) Dim(i int) Dim {
	var dim Dim
	x.g.build("Dim", []Value{x}, func(b *ir.Builder, _ []*ir.Value) []*ir.Value {
		dim = wrap(x.v.Shape[axis(b, "Dim", x.v, i)])
		return nil
	})
	return dim
}

// String returns the type and shape, such as "float32[tokens≤512 64]".
func (x Value) String() string {
	if x.v == nil {
		return "invalid"
	}
	return x.v.String()
}

// axis resolves a dimension index that may count from the end.
func axis(b *ir.Builder, op string, x *ir.Value, i int) int {
	if i < -x.Rank() || i >= x.Rank() {
		b.Failf(op, "%v has no dimension %d", x.Type, i)
	}
	return (i + x.Rank()) % x.Rank()
}

// Variable is state that outlives a run, such as a weight. The graphs of a program share
// it. It only describes the state, which starts as zeros: the engine owns the memory.
type Variable ir.Variable

// NewVariable returns a variable. Its name must be unique in a program.
func NewVariable(name string, dtype tensor.DType, shape ...int) *Variable {
	return (*Variable)(ir.NewVariable(name, ir.Type{DType: dtype, Shape: ir.FixedShape(shape...)}))
}

// Name returns the variable's name.
func (v *Variable) Name() string { return (*ir.Variable)(v).Name() }

// DType returns the type of the elements.
func (v *Variable) DType() tensor.DType { return (*ir.Variable)(v).Type().DType }

// Shape returns the logical shape.
func (v *Variable) Shape() tensor.Shape { return (*ir.Variable)(v).Type().Shape.Lengths(ir.Dim.Bound) }
