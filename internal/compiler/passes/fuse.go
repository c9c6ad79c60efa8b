package passes

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// The most that one fused loop holds. An op is a step, and so is rounding its result.
const (
	MaxFusedSteps = 64
	MaxFusedArgs  = 32
)

// fuse gathers elementwise ops over one shape into loops, and a loop that follows a matrix
// product into its epilogue. A chain of foreach ops becomes one loop for each tensor.
//
// A loop stays open while nothing outside it has used its values, so it can grow, or merge
// with another, without making a cycle. It runs where its last member stood. Heavy ops close
// all loops, which keeps fusion from undoing the schedule.
func fuse(f *ir.Func) {
	repeatBroadcasts(f)
	u := fuser{owner: map[*ir.Node]*loop{}, reader: map[*ir.Value]*loop{}, position: map[*ir.Node]int{}}
	for i, n := range f.Nodes {
		u.position[n] = i
		u.visit(n)
	}
	users := f.Users()
	var nodes []*ir.Node
	for _, n := range f.Nodes {
		switch l := u.owner[n]; {
		case l == nil || len(l.nodes) == 1:
			nodes = append(nodes, n)
		case l.last == n:
			nodes = append(nodes, u.build(l, users))
		}
	}
	f.Nodes = nodes
}

// repeatBroadcasts gives each elementwise op its own copy of a broadcast that it takes,
// so that the broadcast joins its loop and is never stored.
func repeatBroadcasts(f *ir.Func) {
	for _, n := range f.Nodes {
		for i, arg := range n.Args {
			if n.Op.Is(ir.Elementwise) && arg.Node.Op == ir.Broadcast && newLoop(arg.Node) != nil {
				n.Args[i] = ir.NewNode(n.Origin, ir.Broadcast, arg.Node.Attr, arg.Node.Args...).Results[0]
			}
		}
	}
	tidy(f)
}

const anySplit = -1

type loop struct {
	nodes  []*ir.Node
	last   *ir.Node
	shape  ir.Shape
	split  int // where broadcasts divide rows from columns
	epoch  int // the loop is open while this is the fuser's epoch
	closed bool
}

// newLoop returns a loop of n alone, or nil if no loop can hold n.
func newLoop(n *ir.Node) *loop {
	split := anySplit
	switch {
	case len(n.Results) != 1 || n.Results[0] == nil || n.Results[0].DType == tensor.Uint8:
		return nil
	case n.Op.Is(ir.Elementwise), n.Op == ir.Broadcast && n.Args[0].Rank() == 0:
	case n.Op == ir.GEMM && n.Args[0] == nil && n.Results[0].Rank() == 2:
		split = 1
	case n.Op == ir.Broadcast && n.Attr.(ir.Insertion).At == 0:
		split = len(n.Attr.(ir.Insertion).Dims)
	case n.Op == ir.Broadcast && n.Attr.(ir.Insertion).At == n.Args[0].Rank():
		split = n.Args[0].Rank()
	default:
		return nil
	}
	return &loop{nodes: []*ir.Node{n}, last: n, shape: n.Results[0].Shape, split: split}
}

type fuser struct {
	owner    map[*ir.Node]*loop
	reader   map[*ir.Value]*loop // the latest loop to read a value
	position map[*ir.Node]int
	epoch    int
}

func (u *fuser) isOpen(l *loop) bool { return l != nil && !l.closed && l.epoch == u.epoch }

func (u *fuser) visit(n *ir.Node) {
	if !n.Op.Is(ir.Leaf|ir.Cheap|ir.Elementwise) && n.Op != ir.Output {
		u.epoch++
	}
	l := newLoop(n)
	if l != nil {
		l.epoch, u.owner[n] = u.epoch, l
	}
	elementwise := l != nil && n.Op.Is(ir.Elementwise)
	if elementwise {
		for _, arg := range n.Args {
			u.merge(l, u.owner[arg.Node])
		}
	}
	for arg := range n.Operands() {
		if producer := u.owner[arg.Node]; producer != nil && producer != l {
			producer.closed = true
		}
	}
	if !elementwise {
		return
	}
	for _, arg := range n.Args { // loops that read the same tensor share the pass over it
		if arg.Rank() > 0 {
			u.merge(l, u.reader[arg])
			u.reader[arg] = l
		}
	}
}

// fit reports whether nodes are within the limits of one loop.
func fit(nodes []*ir.Node) bool {
	steps, args := 0, make([]*ir.Value, 0, 2*MaxFusedArgs)
	for _, n := range nodes {
		steps++
		if n.Results[0].DType.Size() == 2 {
			steps++
		}
		for arg := range n.Operands() {
			// Each broadcast may read its argument in a way of its own.
			if n.Op == ir.Broadcast || !slices.Contains(nodes, arg.Node) && !slices.Contains(args, arg) {
				args = append(args, arg)
			}
		}
	}
	return steps <= MaxFusedSteps && len(args) <= MaxFusedArgs
}

// merge moves the members of other into l, if they can share a loop.
func (u *fuser) merge(l, other *loop) {
	if other == l || !u.isOpen(other) || !other.shape.Equal(l.shape) ||
		l.split != other.split && l.split != anySplit && other.split != anySplit {
		return
	}
	both := slices.Concat(other.nodes, l.nodes)
	if !fit(both) {
		return
	}
	for _, n := range other.nodes {
		u.owner[n] = l
		for arg := range n.Operands() {
			if u.reader[arg] == other {
				u.reader[arg] = l
			}
		}
	}
	l.nodes, l.split, other.closed = both, max(l.split, other.split), true
}

// build returns the node that replaces a loop's members. It takes over those of their
// results that are used outside.
func (u *fuser) build(l *loop, users map[*ir.Value][]*ir.Node) *ir.Node {
	slices.SortFunc(l.nodes, func(a, b *ir.Node) int { return cmp.Compare(u.position[a], u.position[b]) })
	fusion := &ir.Fusion{Nodes: l.nodes, Shape: l.shape, Split: max(l.split, 0)}
	fused := &ir.Node{Op: ir.Fused, Attr: fusion, Origin: l.nodes[0].Origin}
	inside := map[*ir.Value]bool{}
	for _, n := range l.nodes {
		for arg := range n.Operands() {
			if !inside[arg] && !slices.Contains(fused.Args, arg) {
				fused.Args = append(fused.Args, arg)
			}
		}
		result := n.Results[0]
		inside[result] = true
		if slices.ContainsFunc(users[result], func(user *ir.Node) bool { return u.owner[user] != l }) {
			fused.Results, result.Node = append(fused.Results, result), fused
		}
	}
	return fused
}
