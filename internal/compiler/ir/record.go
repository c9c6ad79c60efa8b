package ir

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shoal/shoal/mesh"
)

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

// Load returns the latest value of v: what Store last gave it, or else its value at
// the start of a run.
func (b *Builder) Load(v *Variable) *Value {
	if b.current[v] == nil {
		b.current[v] = b.Emit(Read, v)
	}
	return b.current[v]
}

// Store makes x the value of v from here on, and after the run.
func (b *Builder) Store(v *Variable, x *Value) {
	write := NewNode(b.origin, Write, v, x)
	write.require(!x.Batch, "the value for %s depends on a batch input; pass it through SumBatches", v.name)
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
