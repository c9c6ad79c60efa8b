// Package engine compiles graphs and runs them.
//
// Compile plans everything and allocates nothing, so a Program can say what a model of any
// size would need. Start gives it memory and threads.
package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/cpu"
	"github.com/shoal/shoal/internal/compile"
	"github.com/shoal/shoal/internal/host"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/kernel"
)

// MaxThreads is the most threads that a Runner may have.
const MaxThreads = 4096

// Options adjusts compilation. The zero value is the fast, usual way.
type Options struct {
	// Threads is how many threads a Runner uses; results keep their bits at any number.
	// Zero means every core that the CPU affinity and the cgroup allow.
	Threads int
	// Recompute saves memory by running each graph.Block again in the backward pass.
	Recompute bool
	// Unfused runs each primitive on its own, with composites decomposed. It is slow,
	// needs memory quadratic in the tokens, and is meant for debugging.
	Unfused bool
	// FullGraph makes a graph break, which is a call of graph.Opaque, an error.
	FullGraph bool
}

// Program is compiled graphs that share their variables. It is safe for concurrent use.
type Program struct {
	graphs    []*graph.Graph
	funcs     map[*graph.Graph]*ir.Func
	variables map[*ir.Variable]bool
	kernels   *kernel.Set
	backend   *cpu.Program
}

// Compile compiles graphs as they stand. It returns the first error met in building them.
func Compile(options Options, graphs ...*graph.Graph) (*Program, error) {
	if options.Threads < 0 || options.Threads > MaxThreads {
		return nil, fmt.Errorf("cannot run on %d threads; ask for 1 to %d", options.Threads, MaxThreads)
	}
	if len(graphs) == 0 {
		return nil, errors.New("there is no graph to compile")
	}
	p := &Program{funcs: map[*graph.Graph]*ir.Func{}, variables: map[*ir.Variable]bool{}, kernels: kernel.Best()}
	var sources, funcs []*ir.Func
	for _, g := range graphs {
		if err := g.Err(); err != nil {
			return nil, err
		}
		source := (*ir.Builder)(g).Func()
		f, err := compile.Compile(source, compile.Options{Recompute: options.Recompute, Unfused: options.Unfused})
		if err != nil {
			return nil, err
		}
		sources, funcs = append(sources, source), append(funcs, f)
		p.graphs, p.funcs[g] = append(p.graphs, g), f
	}
	if breaks := p.Breaks(); options.FullGraph && len(breaks) > 0 {
		return nil, fmt.Errorf("graph break: %v; write it with graph ops, or turn FullGraph off", breaks[0])
	}
	variables, err := variablesOf(sources)
	if err != nil {
		return nil, err
	}
	for _, v := range variables {
		p.variables[v] = true
	}
	p.backend = cpu.Plan(funcs, variables, p.kernels, cmp.Or(options.Threads, host.Cores()))
	return p, nil
}

// variablesOf lists the variables that the functions mention, even in dead code.
func variablesOf(funcs []*ir.Func) ([]*ir.Variable, error) {
	var variables []*ir.Variable
	named := map[string]*ir.Variable{}
	for _, f := range funcs {
		for _, n := range f.Nodes {
			switch v, ok := n.Attr.(*ir.Variable); {
			case !ok || named[v.Name()] == v:
			case named[v.Name()] != nil:
				return nil, n.Errorf("two variables are named %s", v.Name())
			default:
				variables, named[v.Name()] = append(variables, v), v
			}
		}
	}
	return variables, nil
}

// Memory is the bytes that a Runner allocates.
type Memory struct {
	// Variables is the state that outlives a run.
	Variables int64
	// Workspace is the activations, temporaries and scratch of the hungriest graph.
	Workspace int64
}

// Memory returns exactly what Start allocates.
func (p *Program) Memory() Memory {
	variables, workspace := p.backend.Memory()
	return Memory{int64(variables), int64(workspace)}
}

// VariableBytes returns the storage of v, or 0 if no graph mentions it.
func (p *Program) VariableBytes(v *graph.Variable) int64 {
	if !p.variables[(*ir.Variable)(v)] {
		return 0
	}
	return int64((*ir.Variable)(v).Type().Bytes())
}

// Kernels names the instruction set that the kernels use.
func (p *Program) Kernels() string { return p.kernels.Level().String() }

// FLOPs counts the arithmetic in the matrix products of one run of g, recomputation
// included. A dynamic dimension that lengths leaves out is at its bound. Attention counts
// as if its tokens were one document.
func (p *Program) FLOPs(g *graph.Graph, lengths map[graph.Dim]int) float64 {
	counts := map[*ir.Extent]int{}
	for dim, length := range lengths {
		counts[ir.DimHandle(dim).Dim().Extent] = length
	}
	total := 0.0
	if f := p.funcs[g]; f != nil {
		for _, n := range f.Nodes {
			total += compile.FLOPs(n, lengthsFrom(counts))
		}
	}
	return total
}

// lengthsFrom gives a dimension the count of its extent, or else its size.
func lengthsFrom(counts map[*ir.Extent]int) func(ir.Dim) int {
	return func(d ir.Dim) int {
		if d.Extent != nil {
			if count, ok := counts[d.Extent]; ok {
				return count
			}
		}
		return d.Size
	}
}
