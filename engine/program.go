// Package engine compiles graphs and runs them.
//
// Compile plans everything and allocates no tensor, so a Program can say what a model of any
// size would need. Start gives it memory and threads.
package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/mesh"
)

// MaxThreads is the most threads that a Runner may have.
const MaxThreads = 4096

// Options adjusts compilation. The zero value is the fast, usual way.
type Options struct {
	// Device is where the program runs.
	Device Device
	// Threads is how many threads a Runner uses; results keep their bits at any number.
	// Zero shares out, among the ranks of the mesh, the cores that the CPU affinity and
	// the cgroup allow.
	Threads int
	// Recompute saves memory by running each graph.Block again in the backward pass.
	Recompute bool
	// Unfused runs each primitive on its own, with composites decomposed. It is slow,
	// needs memory quadratic in the tokens, and is meant for debugging.
	Unfused bool
	// FullGraph makes a graph break, which is a call of graph.Opaque, an error.
	FullGraph bool
	// EstimateFrom, unless nil, is a similar program for the same Device. XLA's compiler is then
	// spared: the new program estimates its Memory, and cannot start. The CPU has no need of it.
	EstimateFrom *Program
	// Transient lists variables that share their memory with the workspace of the graphs that mention none of them, as a
	// cache for sampling can with training. Once such a graph has run, they may hold anything.
	Transient []*graph.Variable

	// Mesh arranges the ranks that run the program. The zero Mesh is one rank.
	Mesh mesh.Mesh
	// Layouts says where variables lie on the mesh. Those left out are replicated.
	// Everything else follows: sharding optimizer state along a data axis is ZeRO-1,
	// and sharding the weights too is ZeRO-3.
	Layouts map[*graph.Variable]mesh.Layout
	// KeepGathered keeps weights that were gathered along a data axis until the backward
	// pass, which then need not gather them again.
	KeepGathered bool
	// Reproducible makes results independent, to the bit, of the size of the mesh's one data
	// axis and of what is sharded along it. A sum over batches is added to an accumulator that
	// is not Partial one whole batch at a time, in order, and sums of squares go row by row.
	Reproducible bool
}

// Program is compiled graphs that share their variables. Every rank runs the same program.
// It is safe for concurrent use.
type Program struct {
	graphs  []*graph.Graph
	funcs   map[*graph.Graph]*ir.Func
	device  Device
	mesh    mesh.Mesh
	layouts map[*ir.Variable]mesh.Layout
	locals  map[*graph.Variable]*ir.Variable // a rank's part of each variable in use
	backend backend.Program
}

// Compile compiles graphs as they stand. It returns the first error met in building them.
func Compile(options Options, graphs ...*graph.Graph) (*Program, error) {
	if options.Threads < 0 || options.Threads > MaxThreads {
		return nil, fmt.Errorf("cannot run on %d threads; ask for 1 to %d", options.Threads, MaxThreads)
	}
	if options.Reproducible && options.Device != (Device{}) {
		return nil, fmt.Errorf("%v does not fix the order of its sums, so it cannot be Reproducible", options.Device)
	}
	if len(graphs) == 0 {
		return nil, errors.New("there is no graph to compile")
	}
	var sources []*ir.Func
	for _, g := range graphs {
		if err := g.Err(); err != nil {
			return nil, err
		}
		sources = append(sources, (*ir.Builder)(g).Func())
	}
	variables, err := variablesOf(sources)
	if err != nil {
		return nil, err
	}
	p := &Program{
		graphs: slices.Clone(graphs), funcs: map[*graph.Graph]*ir.Func{}, device: options.Device, mesh: options.Mesh,
		locals: map[*graph.Variable]*ir.Variable{},
	}
	p.layouts, err = checkLayouts(options, variables)
	if err != nil {
		return nil, err
	}
	placer := passes.NewPlacer(passes.Sharding{
		Mesh: p.mesh, Layouts: p.layouts, KeepGathered: options.KeepGathered, Reproducible: options.Reproducible,
	})
	how := passes.Options{Recompute: options.Recompute, Unfused: options.Unfused, Placer: placer}
	if options.Device.xla != nil {
		how.Keeps = xla.Keeps
	}
	funcs := make([]*ir.Func, len(graphs))
	for i, g := range graphs {
		funcs[i], err = passes.Compile(sources[i], how)
		if err != nil {
			return nil, err
		}
		p.funcs[g] = funcs[i]
	}
	if breaks := p.breaks(); options.FullGraph && len(breaks) > 0 {
		return nil, fmt.Errorf("graph break: %v; write it with graph ops, or turn FullGraph off", breaks[0])
	}
	for _, v := range variables {
		p.locals[(*graph.Variable)(v)] = placer.Local(v)
	}
	p.backend, err = options.Device.plan(options, funcs, p.byLifetime(variables, options.Transient))
	if err != nil {
		return nil, err
	}
	return p, nil
}

// byLifetime divides a rank's parts of the variables by how long they keep their values.
func (p *Program) byLifetime(variables []*ir.Variable, transient []*graph.Variable) backend.Variables {
	isTransient := map[*ir.Variable]bool{}
	for _, v := range transient {
		isTransient[(*ir.Variable)(v)] = true
	}
	divided := backend.Variables{Users: map[*ir.Func]bool{}}
	for _, v := range variables {
		if local := p.locals[(*graph.Variable)(v)]; isTransient[v] {
			divided.Transient = append(divided.Transient, local)
		} else {
			divided.Lasting = append(divided.Lasting, local)
		}
	}
	for g, f := range p.funcs {
		for _, n := range (*ir.Builder)(g).Func().Nodes { // as it was written, so that no pass changes what a run keeps
			if v, ok := n.Attr.(*ir.Variable); ok && isTransient[v] {
				divided.Users[f] = true
			}
		}
	}
	return divided
}

// checkLayouts returns a copy of the variables' layouts.
func checkLayouts(options Options, variables []*ir.Variable) (map[*ir.Variable]mesh.Layout, error) {
	layouts := map[*ir.Variable]mesh.Layout{}
	for _, v := range variables {
		layout := maps.Clone(options.Layouts[(*graph.Variable)(v)])
		if err := options.Mesh.Check(layout, v.Type().Rank()); err != nil {
			return nil, fmt.Errorf("the layout of %s: %w", v.Name(), err)
		}
		if !v.Type().DType.IsFloat() && slices.Contains(slices.Collect(maps.Values(layout)), mesh.Partial) {
			return nil, fmt.Errorf("the layout of %s: %v cannot be Partial, since only floats are summed", v.Name(), v.Type())
		}
		for _, axis := range options.Mesh.Axes() {
			if v.Batch() && axis.Data && layout[axis.Name] != mesh.Replicate {
				return nil, fmt.Errorf("the layout of %s: each batch has its own, so it cannot be %v along the data axis %s",
					v.Name(), layout[axis.Name], axis.Name)
			}
		}
		layouts[v] = layout
	}
	return layouts, nil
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
