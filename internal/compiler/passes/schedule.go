package passes

import "github.com/shoal/shoal/internal/compiler/ir"

// schedule keeps the written order, except that light work which frees at least as much
// memory as it takes runs as soon as it can. So a gradient is accumulated or measured
// while it is still in cache, and not after the whole backward pass.
func schedule(f *ir.Func) {
	s := scheduler{
		users:   f.Users(),
		waiting: make(map[*ir.Node]int, len(f.Nodes)),
		uses:    make(map[*ir.Value]int, len(f.Nodes)),
	}
	for _, n := range f.Nodes {
		for arg := range n.Operands() {
			s.uses[arg.Root()]++
			if !arg.Node.Op.Is(ir.Leaf) {
				s.waiting[n]++
			}
		}
	}
	for _, n := range f.Nodes {
		if s.waiting[n] != emitted {
			s.emit(n)
		}
	}
	f.Nodes = s.order
}

const emitted = -1

type scheduler struct {
	users   map[*ir.Value][]*ir.Node
	waiting map[*ir.Node]int  // operands that are not computed yet, or emitted
	uses    map[*ir.Value]int // readers of a value's storage that have yet to run
	order   []*ir.Node
}

func (s *scheduler) emit(n *ir.Node) {
	s.order, s.waiting[n] = append(s.order, n), emitted
	if n.Op.Is(ir.Leaf) {
		return
	}
	for arg := range n.Operands() {
		s.uses[arg.Root()]--
	}
	for result := range n.Values() {
		for _, user := range s.users[result] {
			s.waiting[user]--
		}
	}
	for result := range n.Values() {
		for _, user := range s.users[result] {
			if s.waiting[user] == 0 && s.isUrgent(user) {
				s.emit(user)
			}
		}
	}
}

func (s *scheduler) isUrgent(n *ir.Node) bool {
	switch {
	case n.Op == ir.Output || n.Op.Is(ir.View):
		return true
	case !n.Op.Is(ir.Cheap | ir.Reducing):
		return false
	}
	result, freed := n.Results[0], 0
	for arg := range n.Operands() {
		if root := arg.Root(); s.uses[root] == 1 && !root.Node.Op.Is(ir.Leaf) {
			freed += root.Bytes()
		}
	}
	return result.Rank() == 0 || freed >= result.Bytes()
}
