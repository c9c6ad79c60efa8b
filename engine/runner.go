package engine

import (
	"errors"
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Tensors holds a graph's inputs or outputs by name.
type Tensors map[string]*tensor.Tensor

// Runner is a Program with memory and threads. Its variables start as zeros. It is not
// safe for concurrent use, except where a method says so.
type Runner struct {
	program *Program
	machine backend.Machine
	rank    *comm.Rank
}

var errClosed = errors.New("the runner is closed")

// Start allocates the memory of a program for one rank, outside the Go heap, and starts its
// threads.
func (p *Program) Start() (*Runner, error) { return p.StartOn((*Rank)(comm.Alone())) }

// StartOn is Start for one rank of a job, which must have as many ranks as the mesh. All the
// ranks' Runners must then run the same graphs in the same order.
func (p *Program) StartOn(rank *Rank) (*Runner, error) {
	if rank.Size() != p.mesh.Size() {
		return nil, fmt.Errorf("the program is for %d ranks (%v), but the job has %d", p.mesh.Size(), p.mesh, rank.Size())
	}
	machine, err := p.backend.Start(p.mesh, (*comm.Rank)(rank))
	if err != nil {
		return nil, err
	}
	return &Runner{program: p, machine: machine, rank: (*comm.Rank)(rank)}, nil
}

// Device returns where the runner's program runs.
func (r *Runner) Device() Device { return r.program.device }

// Close frees the memory and stops the threads. Closing twice is harmless.
func (r *Runner) Close() error {
	machine := r.machine
	r.machine = nil
	if machine == nil {
		return nil
	}
	return machine.Close()
}

// Run runs one of the program's graphs and returns copies of its outputs, which are whole
// however they were sharded. Each dynamic dimension takes its length from the inputs. Wrong
// inputs change nothing, but an error during the run may leave some variables updated, and
// on a mesh it ends the job. On a device other than the CPU, a graph without outputs returns
// before it has run, and the Runner's next call reports its error.
func (r *Runner) Run(g *graph.Graph, inputs Tensors) (Tensors, error) {
	f := r.program.funcs[g]
	switch {
	case r.machine == nil:
		return nil, errClosed
	case f == nil:
		return nil, errors.New("the graph was not compiled into this program")
	}
	counts, err := measure(f, inputs)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return r.machine.Run(f, inputs, r.program.lengthsAt(r.rank.ID(), counts))
}

// lengthsAt returns the length of each dimension on a rank, given the counts of the inputs'
// extents. One without a count is at its bound.
func (p *Program) lengthsAt(rank int, counts map[*ir.Extent]int) (length func(ir.Dim) int) {
	return func(d ir.Dim) int {
		if d.Extent == nil {
			return d.Size
		}
		if part := d.Extent.Part; part != nil {
			start, end := mesh.Span(length(part.Whole), part.Count, p.mesh.Coordinate(rank, part.Axis))
			return end - start
		}
		if count, ok := counts[d.Extent]; ok {
			return count
		}
		return d.Size
	}
}

// measure checks inputs against the ports of f, and returns the counts of their extents.
func measure(f *ir.Func, inputs Tensors) (map[*ir.Extent]int, error) {
	counts, ports := map[*ir.Extent]int{}, map[string]bool{}
	for _, n := range f.Nodes {
		port, ok := n.Attr.(ir.Port)
		if !ok {
			continue
		}
		ports[port.Name] = true
		if inputs[port.Name] == nil {
			return nil, fmt.Errorf("input %s is missing", port.Name)
		}
		if err := match(inputs[port.Name], port.Type, counts); err != nil {
			return nil, fmt.Errorf("input %s %w", port.Name, err)
		}
	}
	for name := range inputs {
		if !ports[name] {
			return nil, fmt.Errorf("there is no input %s", name)
		}
	}
	return counts, nil
}

// match checks t against a type, and notes the count of each extent that it first meets.
func match(t *tensor.Tensor, want ir.Type, counts map[*ir.Extent]int) error {
	shape := t.Shape()
	if t.DType() != want.DType || len(shape) != want.Rank() {
		return fmt.Errorf("is %v, not %v", t, want)
	}
	for i, dim := range want.Shape {
		count, seen := counts[dim.Extent]
		switch {
		case shape[i] > dim.Size || dim.Extent == nil && shape[i] != dim.Size:
			return fmt.Errorf("is %v, not %v", t, want)
		case seen && count != shape[i]:
			return fmt.Errorf("has %d %s, but elsewhere there are %d", shape[i], dim.Extent.Name, count)
		case dim.Extent != nil:
			counts[dim.Extent] = shape[i]
		}
	}
	return nil
}
