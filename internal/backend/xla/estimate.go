package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// Estimate is Plan without XLA's compiler, which takes up to a minute for each of the many variants of a run that a search
// compares. The program tells its memory, corrected by how far XLA's figure was from the estimate for a similar one, and
// cannot start.
func Estimate(similar *Program, funcs []*ir.Func, variables backend.Variables, grid mesh.Mesh) *Program {
	p := newProgram(similar.device, grid, funcs, variables)
	p.isEstimate = true
	p.workspace.WithoutTransient = corrected(p.estimated.WithoutTransient,
		similar.estimated.WithoutTransient, similar.workspace.WithoutTransient)
	if len(variables.Users) > 0 { // the transient variables' own size is exact
		own, others := bytesOf(variables.Transient), bytesOf(similar.variables.Transient)
		p.workspace.WithTransient = own + corrected(p.estimated.WithTransient-own,
			similar.estimated.WithTransient-others, similar.workspace.WithTransient-others)
	}
	return p
}

// corrected adjusts an estimate by another one, whose true figure is known.
func corrected(estimate, other, figure int) int {
	if other <= 0 {
		return estimate
	}
	// What the estimate misses may be fixed or may grow with the workspace. The mean of the two is nearer than either.
	scaled := float64(estimate) * float64(figure) / float64(other)
	return max(0, estimate+figure-other+int(scaled)) / 2
}

// estimate returns the most bytes that are live at once, if XLA keeps the order of the stages and fuses all light work.
func (p *Program) estimate(f *ir.Func) int {
	hoisted, inPlace, always := hoistedRoundings(f), map[*ir.Value]bool{}, 0
	var nodes []*ir.Node
	var kept []*ir.Value
	for _, n := range f.Nodes {
		switch {
		case hoisted[n]:
			always += n.Results[0].Bytes()
		case n.Op == ir.Write:
			inPlace[n.Args[0]], kept = true, append(kept, n.Args[0])
		case !n.Op.Is(ir.Leaf | ir.Effect):
			nodes = append(nodes, n)
		}
	}
	stages := stagesOf(nodes, kept, p.grid)
	stored, lastUse := storedValues(stages), map[*ir.Value]int{}
	changes := make([]int, len(nodes)+1) // of the live bytes, at each node
	live := func(bytes, from, to int) {
		changes[from] += bytes
		changes[to+1] -= bytes
	}
	end := len(nodes)
	for _, s := range slices.Backward(stages) {
		start := end - len(s.nodes)
		for i, n := range slices.Backward(s.nodes) {
			from, until := start+i, start+i // when its results begin to live, and its arguments cease to
			if s.overlapped[n] {
				from, until = start, end-1
			}
			if scratch := forms[n.Op].scratch; scratch != nil {
				live(scratch(p.device, n), start+i, start+i)
			}
			if a := n.Op.Addend(); a != nil && n.Args[a.Arg] != nil && inPlace[n.Results[a.Result]] {
				inPlace[n.Args[a.Arg]] = true // a chain of sums stays in its variable
			}
			for v := range n.Values() {
				if !stored[v] {
					until = max(until, lastUse[v])
				} else if !inPlace[v] {
					live(v.Bytes(), from, max(from, lastUse[v]))
				}
			}
			for arg := range n.Operands() {
				lastUse[arg] = max(lastUse[arg], until)
			}
		}
		end = start
	}
	most, bytes := 0, 0
	for _, change := range changes {
		bytes += change
		most = max(most, bytes)
	}
	return always + most
}

// storedValues marks what cannot stay inside a fused kernel.
func storedValues(stages []*stage) map[*ir.Value]bool {
	stored := map[*ir.Value]bool{}
	for _, s := range stages {
		for _, v := range s.held {
			stored[v.Root()] = true
		}
		for _, n := range s.nodes {
			isApart := n.Op.IsHeavy() || n.Op.Is(ir.Sends)
			for v := range n.Values() {
				stored[v] = isApart || n.Op == ir.Scatter || n.Op.Is(ir.Reducing)
			}
			for arg := range n.Operands() {
				stored[arg.Root()] = stored[arg.Root()] || isApart
			}
		}
	}
	return stored
}

func softmaxScratch(d *Device, n *ir.Node) int {
	const logitAndGradient = 4 + 2
	return logitAndGradient * min(d.tuning.logits, n.Args[0].Shape[0].Size*n.Args[1].Shape[0].Size)
}

func attentionGradScratch(d *Device, n *ir.Node) int {
	const sumsOfAnElement = 3 * 4 // of q, in cuDNN's workspace
	if d.fusion.inPlace && d.fusion.compact {
		return sumsOfAnElement * n.Args[qArg].Shape.Len()
	}
	return sumsOfAnElement * usualSlack * n.Args[qArg].Shape.Len()
}
