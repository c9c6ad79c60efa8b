package engine

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// Memory is the bytes that each rank's Runner allocates.
type Memory struct {
	// Variables is the state that outlives a run, but for Options.Transient.
	Variables int64
	// Workspace is the activations, temporaries and scratch of the hungriest graph.
	Workspace int64
	// Workspace is the larger of these two: that of the graphs which mention a transient variable, together with all such
	// variables, and that of the other graphs.
	WithTransient, WithoutTransient int64
}

// Memory returns exactly what Start allocates on the CPU. For another device it is XLA's figure.
func (p *Program) Memory() Memory {
	variables, w := p.backend.Memory()
	return Memory{int64(variables), int64(w.Bytes()), int64(w.WithTransient), int64(w.WithoutTransient)}
}

// VariableBytes returns the storage that each rank has for v, or 0 if no graph mentions it.
func (p *Program) VariableBytes(v *graph.Variable) int64 {
	if p.locals[v] == nil {
		return 0
	}
	return int64(p.locals[v].Type().Bytes())
}

// Kernels names the instruction set that the CPU's kernels use, or else the device.
func (p *Program) Kernels() string { return p.backend.Kernels() }

// Attention says how a device other than the CPU computes attention, and if not in the fastest way then why. The wording may
// change between releases.
func (p *Program) Attention() string {
	if program, ok := p.backend.(*xla.Program); ok {
		return program.Attention()
	}
	return ""
}

// FLOPs counts the arithmetic in rank 0's matrix products in one run of g, recomputation
// included. A dynamic dimension that lengths leaves out is at its bound. Attention counts as
// if its tokens were one document.
func (p *Program) FLOPs(g *graph.Graph, lengths map[graph.Dim]int) float64 {
	return p.total(g, lengths, (*ir.Node).FLOPs)
}

// BytesSent counts what rank 0 sends to the others in one run of g, with lengths as for FLOPs.
func (p *Program) BytesSent(g *graph.Graph, lengths map[graph.Dim]int) int64 {
	return int64(p.total(g, lengths, (*ir.Node).BytesSent))
}

func (p *Program) total(g *graph.Graph, lengths map[graph.Dim]int, cost func(*ir.Node, func(ir.Dim) int) float64) float64 {
	counts := map[*ir.Extent]int{}
	for dim, length := range lengths {
		counts[ir.DimHandle(dim).Dim().Extent] = length
	}
	total, length := 0.0, p.lengthsAt(0, counts)
	if f := p.funcs[g]; f != nil {
		for _, n := range f.Nodes {
			total += cost(n, length)
		}
	}
	return total
}
