package ir

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Builder appends checked nodes to a function.
type Builder struct {
	name    string
	nodes   []*Node
	origin  Origin
	scalars map[uint32]*Value
	// batchExtents are those that a batch input gives.
	batchExtents map[*Extent]bool

	// What a user's graph records beside its nodes.
	err     error
	blocks  int
	current map[*Variable]*Value
	written []*Node
	moved   map[move]*Value
	// substitutes are those in force, and recast has the values that they were read as.
	substitutes map[*Variable]*Variable
	recast      map[recasting]*Value
}

// NewBuilder returns a builder of an empty function.
func NewBuilder(name string) *Builder {
	return &Builder{
		name: name, scalars: map[uint32]*Value{}, batchExtents: map[*Extent]bool{},
		current: map[*Variable]*Value{}, moved: map[move]*Value{}, recast: map[recasting]*Value{},
	}
}

// Func returns the function built so far. It shares its nodes with the builder.
func (b *Builder) Func() *Func { return &Func{Name: b.name, Nodes: slices.Concat(b.nodes, b.written)} }

// SetOrigin sets the origin of the nodes that follow.
func (b *Builder) SetOrigin(origin Origin) { b.origin = origin }

// Failf raises an error that blames op at the current origin.
func (b *Builder) Failf(op, format string, args ...any) {
	panic(&Error{Op: op, Source: b.origin.Source, Err: fmt.Errorf(format, args...)})
}

// NewNode returns a checked node that belongs to no function yet.
func NewNode(origin Origin, op Op, attr any, args ...*Value) *Node {
	n := &Node{Op: op, Attr: attr, Args: slices.Clone(args), Origin: origin}
	types := infer(n)
	n.Results = make([]*Value, len(types))
	for i, t := range types {
		if t.DType != 0 {
			n.Results[i] = &Value{Type: t, Node: n}
		}
	}
	return n
}

// EmitAll appends a node and returns its results.
func (b *Builder) EmitAll(op Op, attr any, args ...*Value) []*Value {
	n := NewNode(b.origin, op, attr, args...)
	b.nodes = append(b.nodes, n)
	b.markBatch(n)
	return n.Results
}

// markBatch finds whether n's results depend on a batch, be it only on its length.
func (b *Builder) markBatch(n *Node) {
	port, _ := n.Attr.(Port)
	variable, _ := n.Attr.(*Variable)
	batch := port.Batch || variable != nil && variable.batch || AnyBatch(n.Args) || n.variesByBatch()
	for result := range n.Values() {
		for _, dim := range result.Shape {
			if port.Batch && dim.Extent != nil {
				b.batchExtents[dim.Extent] = true
			}
			batch = batch || b.batchExtents[dim.Extent]
		}
	}
	for result := range n.Values() {
		result.Batch = batch && n.Op != SumBatches && n.Op != Disown
	}
}

// Emit appends a node and returns its first result.
func (b *Builder) Emit(op Op, attr any, args ...*Value) *Value {
	return b.EmitAll(op, attr, args...)[0]
}

// Apply appends a node of an op that has no attribute.
func (b *Builder) Apply(op Op, args ...*Value) *Value { return b.Emit(op, nil, args...) }

// Scalar returns a float32 constant.
func (b *Builder) Scalar(x float64) *Value {
	bits := math.Float32bits(float32(x))
	if b.scalars[bits] == nil {
		b.scalars[bits] = b.Emit(Constant, tensor.Scalar(float32(x)))
	}
	return b.scalars[bits]
}

// Zeros returns a value of type t that is 0 everywhere.
func (b *Builder) Zeros(t Type) *Value {
	return b.Broadcast(b.Emit(Constant, tensor.New(t.DType)), 0, t.Shape...)
}

// Scale returns x times a constant.
func (b *Builder) Scale(x *Value, factor float64) *Value { return b.Apply(Mul, x, b.Scalar(factor)) }

// Cast returns x as dtype.
func (b *Builder) Cast(x *Value, dtype tensor.DType) *Value {
	if x.DType == dtype {
		return x
	}
	return b.Emit(Cast, dtype, x)
}

// Reshape returns a view of x.
func (b *Builder) Reshape(x *Value, shape ...Dim) *Value {
	if x.Shape.Equal(shape) {
		return x
	}
	return b.Emit(Reshape, Shape(shape), x)
}

// Broadcast repeats x along new dimensions, which go before dimension at.
func (b *Builder) Broadcast(x *Value, at int, dims ...Dim) *Value {
	if len(dims) == 0 {
		return x
	}
	return b.Emit(Broadcast, Insertion{At: at, Dims: dims}, x)
}

// Reduce applies Sum or Max over dimensions [from, to) of x.
func (b *Builder) Reduce(op Op, x *Value, from, to int) *Value {
	return b.Emit(op, Reduction{From: from, To: to, Out: x.DType}, x)
}

// Expand repeats x to a shape by NumPy's rule: dimensions align from the last, and a
// missing one, or one of size 1, stretches. It reports false if x does not fit.
func (b *Builder) Expand(x *Value, shape Shape) (*Value, bool) {
	missing := len(shape) - x.Rank()
	if missing < 0 {
		return nil, false
	}
	var kept Shape
	stretched := make([]bool, len(shape))
	for i, dim := range shape {
		switch {
		case i >= missing && x.Shape[i-missing] == dim:
			kept = append(kept, dim)
		case i < missing || x.Shape[i-missing] == Fixed(1):
			stretched[i] = true
		default:
			return nil, false
		}
	}
	x = b.Reshape(x, kept...)
	for from := 0; from < len(shape); from++ {
		to := from
		for to < len(shape) && stretched[to] {
			to++
		}
		x, from = b.Broadcast(x, from, shape[from:to]...), to
	}
	return x, true
}

// Rewrite rebuilds f node by node. Given a node and the new values of its arguments,
// replace emits what takes its place and returns the new results.
func Rewrite(f *Func, replace func(b *Builder, n *Node, args []*Value) []*Value) *Func {
	b := NewBuilder(f.Name)
	renamed := make(map[*Value]*Value, len(f.Nodes))
	for _, n := range f.Nodes {
		args := make([]*Value, len(n.Args))
		for i, arg := range n.Args {
			args[i] = renamed[arg]
		}
		b.origin = n.Origin
		for i, result := range replace(b, n, args) {
			if n.Results[i] != nil {
				renamed[n.Results[i]] = result
			}
		}
	}
	return b.Func()
}

// Copy appends a node like n over other arguments. Rewriting with it clones a function.
func (b *Builder) Copy(n *Node, args []*Value) []*Value { return b.EmitAll(n.Op, n.Attr, args...) }

// Record runs build for a user's call, unless an earlier call failed. It notes the
// calling line for the new nodes, and keeps the first error for Err.
func (b *Builder) Record(build func()) {
	if b.err == nil {
		b.origin.Source = Caller()
		b.err = Catch(build)
	}
}

// Err returns the first error that Record met.
func (b *Builder) Err() error { return b.err }

// Block gives the nodes that build adds a block number of their own. Blocks do not
// nest: an inner one is part of the outer.
func (b *Builder) Block(build func()) {
	if b.origin.Block == 0 {
		b.blocks++
		b.origin.Block = b.blocks
		defer func() { b.origin.Block = 0 }()
	}
	build()
}

// Substitute makes Load and Store, within build, use the values of a map in place of its keys.
func (b *Builder) Substitute(with map[*Variable]*Variable, build func()) {
	outer := b.substitutes
	defer func() { b.substitutes = outer }()
	b.substitutes = map[*Variable]*Variable{}
	maps.Copy(b.substitutes, outer)
	maps.Copy(b.substitutes, with)
	build()
}

type recasting struct {
	value *Value
	dtype tensor.DType
}

// Load returns the latest value of v: what Store last gave it, or else its value at
// the start of a run. Until either changes, it returns the same value.
func (b *Builder) Load(v *Variable) *Value {
	key := recasting{b.latest(cmp.Or(b.substitutes[v], v)), v.typ.DType}
	if b.recast[key] == nil {
		b.recast[key] = b.Cast(key.value, key.dtype)
	}
	return b.recast[key]
}

func (b *Builder) latest(v *Variable) *Value {
	if b.current[v] == nil {
		b.current[v] = b.Emit(Read, v)
	}
	return b.current[v]
}

// Store makes x the value of v from here on, and after the run.
func (b *Builder) Store(v *Variable, x *Value) {
	if other := b.substitutes[v]; other != nil {
		v, x = other, b.Cast(x, other.typ.DType)
	}
	write := NewNode(b.origin, Write, v, x)
	write.require(v.batch || !x.Batch, "the value for %s depends on a batch input; pass it through SumBatches", v.name)
	b.written = slices.DeleteFunc(b.written, func(n *Node) bool { return n.Attr == write.Attr })
	b.written = append(b.written, write)
	b.current[v] = x
}

type move struct {
	value  *Value
	layout string
}

// Redistribute returns x in a layout. Asked twice it gives the same value, so that the
// gradients of all its users are summed before they travel back.
func (b *Builder) Redistribute(x *Value, layout mesh.Layout) *Value {
	key := move{x, fmt.Sprint(layout)}
	if b.moved[key] == nil {
		b.moved[key] = b.Emit(Redistribute, maps.Clone(layout), x, nil)
	}
	return b.moved[key]
}
