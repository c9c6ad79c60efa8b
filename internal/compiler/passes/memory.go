package passes

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// Alignment is that of every offset in an arena: a cache line.
const Alignment = 64

// Align rounds a size up to the Alignment.
func Align(size int) int { return (size + Alignment - 1) &^ (Alignment - 1) }

// Kernels is what the memory planner needs to know about a back end.
type Kernels interface {
	// Scratch returns the bytes that n needs while it runs.
	Scratch(n *ir.Node) int
	// InPlace reports whether n may write a result over an argument of the same size.
	InPlace(n *ir.Node, result, arg int) bool
}

// Buffer is storage that one value after another occupies: a variable, or part of the arena.
type Buffer struct {
	Variable     *ir.Variable
	Offset, Size int
	first, last  int // the nodes between which it is in use
}

// Layout gives storage to all of a function's values but its constants.
type Layout struct {
	Values  map[*ir.Value]*Buffer
	Scratch map[*ir.Node]*Buffer
	// Arena is the bytes that the buffers outside variables span.
	Arena int
}

// PlanMemory lays out a compiled function by liveness. A written value is computed in its
// variable's storage if the old value is dead by then, and an op overwrites an argument
// that dies with it where its kernel can.
func PlanMemory(f *ir.Func, kernels Kernels) *Layout {
	p := planner{
		Layout:  Layout{Values: make(map[*ir.Value]*Buffer, len(f.Nodes)), Scratch: map[*ir.Node]*Buffer{}},
		kernels: kernels, lastUse: make(map[*ir.Value]int, len(f.Nodes)),
		destination: map[*ir.Value]*ir.Variable{}, storage: map[*ir.Variable]*Buffer{},
	}
	p.traceLifetimes(f)
	for i, n := range f.Nodes {
		for result := range n.Values() {
			p.Values[result] = p.bufferFor(result, i)
		}
		if size := kernels.Scratch(n); size > 0 {
			p.Scratch[n] = p.allocate(size, i, i)
		}
	}
	p.Arena = pack(p.arena)
	return &p.Layout
}

type planner struct {
	Layout
	kernels     Kernels
	lastUse     map[*ir.Value]int // by root
	destination map[*ir.Value]*ir.Variable
	storage     map[*ir.Variable]*Buffer
	arena       []*Buffer
}

func (p *planner) traceLifetimes(f *ir.Func) {
	for i, n := range slices.Backward(f.Nodes) {
		for arg := range n.Operands() {
			p.lastUse[arg.Root()] = max(p.lastUse[arg.Root()], i)
		}
		if n.Op == ir.Write {
			p.destination[n.Args[0].Root()] = n.Attr.(*ir.Variable)
		}
		// A chain of accumulations into a variable stays in that variable throughout.
		if a := n.Op.Addend(); a != nil && n.Args[a.Arg] != nil {
			if addend := n.Args[a.Arg].Root(); p.lastUse[addend] == i {
				p.destination[addend] = p.destination[n.Results[a.Result]]
			}
		}
	}
}

// bufferFor finds storage for v, which the node at that position computes.
func (p *planner) bufferFor(v *ir.Value, at int) *Buffer {
	n, last := v.Node, max(at, p.lastUse[v])
	take := func(b *Buffer) *Buffer {
		b.last = max(last, at+1) // so that no other result of n takes it too
		return b
	}
	switch {
	case n.Op == ir.Constant:
		return nil
	case n.Op == ir.Read:
		b := p.storageOf(n.Attr.(*ir.Variable))
		b.last = last
		return b
	case n.Op.Is(ir.View):
		return p.Values[n.Args[0]]
	}
	if variable := p.destination[v]; variable != nil && n.Op != ir.Input {
		if b := p.storageOf(variable); b.last < at || p.canOverwrite(b, v, at) {
			return take(b)
		}
	}
	for arg := range n.Operands() {
		if b := p.Values[arg]; b != nil && b.Variable == nil && p.canOverwrite(b, v, at) {
			return take(b)
		}
	}
	return p.allocate(v.Bytes(), at, last)
}

func (p *planner) canOverwrite(b *Buffer, v *ir.Value, at int) bool {
	if b.last != at {
		return false
	}
	isArg := false
	for i, arg := range v.Node.Args {
		if arg == nil || p.Values[arg] != b {
			continue
		}
		if !arg.Shape.Equal(v.Shape) || arg.DType.Size() != v.DType.Size() || !p.kernels.InPlace(v.Node, v.Index(), i) {
			return false
		}
		isArg = true
	}
	return isArg
}

func (p *planner) storageOf(v *ir.Variable) *Buffer {
	if p.storage[v] == nil {
		p.storage[v] = &Buffer{Variable: v, Size: v.Type().Bytes(), last: -1}
	}
	return p.storage[v]
}

func (p *planner) allocate(size, first, last int) *Buffer {
	b := &Buffer{Size: size, first: first, last: last}
	p.arena = append(p.arena, b)
	return b
}

// pack gives the buffers offsets, the largest first, each at the lowest one that is free
// for its lifetime. It returns the bytes that they span.
func pack(buffers []*Buffer) int {
	slices.SortStableFunc(buffers, func(a, b *Buffer) int { return cmp.Compare(b.Size, a.Size) })
	type region struct{ start, end, first, last int }
	placed, span := make([]region, 0, len(buffers)), 0 // sorted by start
	for _, b := range buffers {
		size := Align(b.Size)
		for i := range placed {
			other := &placed[i]
			if other.start >= b.Offset+size {
				break
			}
			if other.first <= b.last && b.first <= other.last {
				b.Offset = max(b.Offset, other.end)
			}
		}
		at, _ := slices.BinarySearchFunc(placed, b.Offset, func(r region, start int) int { return r.start - start })
		placed = slices.Insert(placed, at, region{b.Offset, b.Offset + size, b.first, b.last})
		span = max(span, b.Offset+size)
	}
	return span
}
