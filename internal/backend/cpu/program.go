// Package cpu runs compiled functions with the kernels of package kernel. It owns their
// memory: one block outside the Go heap, laid out before anything is allocated.
package cpu

import (
	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/tensor"
)

// Program is functions with their memory planned. It is immutable and holds no tensor.
//
// Its block of memory has the lasting variables, then each thread's scratch for fused loops,
// then the arena, which the functions share because only one runs at a time. The transient
// variables end the block, where the arena of a function that uses them does not reach.
type Program struct {
	kernels *kernel.Set
	threads int
	layouts map[*ir.Func]*passes.Layout
	loops   map[*ir.Node]*loop
	// summations has an entry for each type that is summed across ranks.
	summations map[tensor.DType]summation

	variables     map[*ir.Variable]int // offsets
	variableBytes int                  // of the lasting ones
	loopScratch   int                  // for each thread
	workspace     backend.Workspace
}

// Plan lays out the variables and the functions for a number of threads.
func Plan(funcs []*ir.Func, variables backend.Variables, kernels *kernel.Set, threads int) *Program {
	p := &Program{
		kernels: kernels, threads: threads, layouts: map[*ir.Func]*passes.Layout{},
		loops: map[*ir.Node]*loop{}, summations: map[tensor.DType]summation{}, variables: map[*ir.Variable]int{},
	}
	for _, f := range funcs {
		for _, n := range f.Nodes {
			p.prepareLoops(n)
		}
		p.layouts[f] = passes.PlanMemory(f, planning{p})
	}
	p.variableBytes = p.place(variables.Lasting, 0)
	transient := p.place(variables.Transient, 0)
	p.workspace = variables.Workspace(funcs, transient, func(f *ir.Func) int { return threads*p.loopScratch + p.layouts[f].Arena })
	p.place(variables.Transient, p.variableBytes+p.workspace.Bytes()-transient)
	return p
}

// place lays out variables from an offset on, and returns the bytes that they take.
func (p *Program) place(variables []*ir.Variable, start int) (bytes int) {
	for _, v := range variables {
		p.variables[v] = start + bytes
		bytes += passes.Align(v.Type().Bytes())
	}
	return bytes
}

func (p *Program) prepareLoops(n *ir.Node) {
	if l := newLoop(n, p.kernels); l != nil {
		p.loops[n] = l
		p.loopScratch = max(p.loopScratch, passes.Align(l.Scratch()))
	}
	if n.Op != ir.AwaitSum {
		return
	}
	if dtype := n.Results[0].DType; p.summations[dtype] == (summation{}) {
		p.summations[dtype] = newSummation(p.kernels, dtype)
		p.loopScratch = max(p.loopScratch, passes.Align(p.summations[dtype].scratch()))
	}
}

// Kernels implements backend.Program.
func (p *Program) Kernels() string { return p.kernels.Level().String() }

// Memory implements backend.Program.
func (p *Program) Memory() (variables int, workspace backend.Workspace) {
	return p.variableBytes, p.workspace
}

// offset returns where a buffer lies in the block.
func (p *Program) offset(b *passes.Buffer) int {
	if b.Variable != nil {
		return p.variables[b.Variable]
	}
	return p.variableBytes + p.threads*p.loopScratch + b.Offset
}

// planning answers the memory planner's questions about the kernels.
type planning struct{ *Program }

func (p planning) Scratch(n *ir.Node) int {
	if scratch := routineOf(n).scratch; scratch != nil {
		return scratch(p.callAtBounds(n))
	}
	return 0
}

func (p planning) InPlace(n *ir.Node, result, arg int) bool {
	l := p.loops[n]
	return n.Op.Overwrites(result, arg) || l != nil && l.readsOnlyElementwise(n.Args[arg])
}
