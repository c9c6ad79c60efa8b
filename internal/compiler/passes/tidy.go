package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// tidy follows every pass. It removes dead code, puts the leaves first and the writes last,
// and otherwise keeps the order, except that a node listed after one that needs it moves up.
// So a pass need not delete what it replaces, or find a place for what it adds.
func tidy(f *ir.Func) {
	live := make(map[*ir.Node]bool, len(f.Nodes))
	var mark func(n *ir.Node)
	mark = func(n *ir.Node) {
		if !live[n] {
			live[n] = true
			for arg := range n.Operands() {
				mark(arg.Node)
			}
		}
	}
	for _, n := range f.Nodes {
		// An input stays even if unused: callers supply it, and it may give an extent.
		if n.Op.Is(ir.Effect) || n.Op == ir.Input {
			mark(n)
		}
	}

	var leaves, rest, writes []*ir.Node
	var emit func(n *ir.Node)
	emit = func(n *ir.Node) {
		if !live[n] {
			return
		}
		live[n] = false
		for arg := range n.Operands() {
			emit(arg.Node)
		}
		switch {
		case n.Op.Is(ir.Leaf):
			leaves = append(leaves, n)
		case n.Op == ir.Write:
			writes = append(writes, n)
		default:
			rest = append(rest, n)
		}
	}
	for _, n := range f.Nodes {
		emit(n)
	}
	f.Nodes = slices.Concat(leaves, rest, writes)
}

// renaming maps values to those that replace them.
type renaming map[*ir.Value]*ir.Value

// apply renames the arguments of n.
func (r renaming) apply(n *ir.Node) {
	for i, arg := range n.Args {
		if renamed := r[arg]; renamed != nil {
			n.Args[i] = renamed
		}
	}
	if fusion, ok := n.Attr.(*ir.Fusion); ok {
		for _, member := range fusion.Nodes {
			r.apply(member)
		}
	}
}

// add records that each of olds that is present is now the matching one of news.
func (r renaming) add(olds, news []*ir.Value) {
	for i, old := range olds {
		if old != nil {
			r[old] = news[i]
		}
	}
}
