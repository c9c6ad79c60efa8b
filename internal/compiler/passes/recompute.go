package passes

import "github.com/shoal/shoal/internal/compiler/ir"

// recompute decides which forward values the backward pass gets by computing them again,
// just before their first use, so that they need not be saved.
//
// Cheap values are always redone if that keeps nothing else alive: the outputs of norms
// and activations, dropout masks, casts of weights, and the gathers of ZeRO-3. With blocks,
// so is everything inside a block, which is activation checkpointing.
//
// With keepRounded, a rounded weight is saved all the same. That suits a back end which
// must make a copy to round it, where the CPU's kernels round as they read.
func recompute(f *ir.Func, blocks, keepRounded bool) {
	r := recomputer{
		blocks: blocks, keepRounded: keepRounded, saved: map[*ir.Value]bool{}, leavesBlock: map[*ir.Value]bool{},
		decided: map[*ir.Value]bool{}, copies: renaming{},
	}
	for _, n := range f.Nodes {
		for arg := range n.Operands() {
			if n.Backward || n.Op == ir.Write {
				r.saved[arg], r.saved[arg.Root()] = true, true
			} else if n.Block != arg.Node.Block {
				r.leavesBlock[arg] = true
			}
		}
	}
	for _, n := range f.Nodes {
		if n.Backward {
			r.redoArgs(n)
		}
	}
}

type recomputer struct {
	blocks      bool
	keepRounded bool
	saved       map[*ir.Value]bool // wanted by the backward pass, or held by a variable
	leavesBlock map[*ir.Value]bool
	decided     map[*ir.Value]bool
	copies      renaming
}

func (r *recomputer) redoArgs(n *ir.Node) {
	for arg := range n.Operands() {
		if r.copies[arg] == nil && r.shouldRedo(arg) {
			origin := arg.Node.Origin
			origin.Backward, origin.Redone = true, true
			again := ir.NewNode(origin, arg.Node.Op, arg.Node.Attr, arg.Node.Args...)
			r.redoArgs(again)
			r.copies.add(arg.Node.Results, again.Results)
		}
	}
	r.copies.apply(n)
}

func (r *recomputer) shouldRedo(v *ir.Value) bool {
	redo, known := r.decided[v]
	if !known {
		redo = r.decide(v)
		r.decided[v] = redo
	}
	return redo
}

func (r *recomputer) decide(v *ir.Value) bool {
	n := v.Node
	switch exchange, _ := n.Attr.(ir.Exchange); {
	case exchange.Keep || n.Backward || n.Op.Is(ir.Leaf|ir.Effect|ir.Saved):
		return false
	case r.keepRounded && n.RoundsVariable():
		return false
	case r.blocks && n.Block != 0:
		return !r.leavesBlock[v]
	case copiesTokens(n) && v.Bytes() > n.Args[0].Bytes(): // its source is the smaller one to save
		return true
	case !n.Op.Is(ir.Cheap) && !copiesTokens(n):
		return false
	}
	for arg := range n.Operands() {
		isKept := arg.Node.Op.Is(ir.Leaf) || r.saved[arg] || r.keepRounded && arg.Node.RoundsVariable()
		if !isKept && !r.shouldRedo(arg) {
			return false
		}
	}
	return true
}

// copiesTokens reports whether n lays tokens out as other documents. That is cheap, unlike a lookup in a weight, which may
// have to be gathered from other ranks first.
func copiesTokens(n *ir.Node) bool {
	if n.Op != ir.Gather || n.Args[0].Shape[0].Extent == nil || n.Args[1].Rank() != 1 {
		return false
	}
	tokens := n.Args[1].Shape[0].Extent
	return tokens != nil && tokens.Documents != ir.Documents{}
}
