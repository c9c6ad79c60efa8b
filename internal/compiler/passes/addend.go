package passes

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// absorbAddends turns Add(a, product) into a product that starts from a. Gradients then
// accumulate in place and residuals are added as they are stored, with no temporary.
func (o Options) absorbAddends(f *ir.Func) {
	a := absorber{Options: o, position: make(map[*ir.Node]int, len(f.Nodes)), uses: make(map[*ir.Value]int, len(f.Nodes))}
	for i, n := range f.Nodes {
		a.position[n] = i
		for arg := range n.Operands() {
			a.uses[arg]++
		}
	}
	renamed := renaming{}
	for _, n := range f.Nodes {
		renamed.apply(n)
		if n.Op != ir.Add || !n.Args[0].Equal(n.Args[1].Type) {
			continue
		}
		for i, sum := range n.Args {
			if a.absorb(n.Args[1-i], sum) {
				renamed[n.Results[0]], a.uses[sum] = sum, a.uses[n.Results[0]]
				break
			}
		}
	}
}

type absorber struct {
	Options
	position map[*ir.Node]int
	uses     map[*ir.Value]int
}

// absorb makes the node that computes sum add addend to it, if it can.
func (a *absorber) absorb(addend, sum *ir.Value) bool {
	n, slot := sum.Node, sum.Node.Op.Addend()
	switch {
	case slot == nil || n.Results[slot.Result] != sum || a.uses[sum] != 1 || a.position[addend.Node] >= a.position[n]:
		return false
	case a.Keeps != nil && !slot.Everywhere:
		return false
	case a.Unfused && !n.Op.Is(ir.Sends): // a collective's addend fixes the order in which batches are added
		return false
	case a.Placer.Reproducible && (slot.InPieces || n.Args[slot.Arg] != nil || a.sumsWithinBatch(n)):
		return false // these would add a gradient to its accumulator a piece at a time
	case sum.DType != tensor.Float32 && !slot.AfterRounding: // it would skip a rounding
		return false
	case n.Args[slot.Arg] != nil: // as when a tied weight's two gradients join its accumulator
		return a.absorb(addend, n.Args[slot.Arg])
	}
	n.Args[slot.Arg] = addend
	return true
}

// sumsWithinBatch reports whether n adds up the terms of ranks that share a batch, one after another.
func (a *absorber) sumsWithinBatch(n *ir.Node) bool {
	return n.Op == ir.AllReduce && !a.Placer.axes[n.Attr.(ir.Exchange).Axis].Data
}
