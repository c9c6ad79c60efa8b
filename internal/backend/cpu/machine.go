package cpu

import (
	"os"
	"slices"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Machine is a Program with its memory and threads. It runs one function at a time.
type Machine struct {
	program *Program
	block   *host.Block
	pool    *pool.Pool
	entries map[*ir.Func]*entry
	mesh    mesh.Mesh
	rank    *comm.Rank

	// Of the run in progress.
	inputs, outputs map[string]*tensor.Tensor
	length          func(ir.Dim) int
}

// entry is a function bound to a Machine's memory.
type entry struct {
	dims  map[ir.Dim]*dynamicDim
	steps []step
}

// dynamicDim is the calls that have a dimension, and the length that they last had.
type dynamicDim struct {
	calls  []*call
	length int
}

// track gives a call the lengths of the bounds, and lists it under the dimensions that may change.
func (e *entry) track(c *call) {
	c.resize(ir.Dim.Bound)
	for _, v := range c.views {
		for d := range v.shape {
			dim := v.value.Shape[d]
			if dim.Extent == nil {
				continue
			}
			if e.dims[dim] == nil {
				e.dims[dim] = &dynamicDim{length: dim.Bound()}
			}
			if users := e.dims[dim]; len(users.calls) == 0 || users.calls[len(users.calls)-1] != c {
				users.calls = append(users.calls, c)
			}
		}
	}
}

// resize visits only the calls whose lengths have changed, which from one decoded token to the next are few.
func (e *entry) resize(length func(ir.Dim) int) {
	for dim, users := range e.dims {
		if now := length(dim); now != users.length {
			users.length = now
			for _, c := range users.calls {
				c.resize(length)
			}
		}
	}
}

// step is what runs between two barriers of the pool, or a few: one call, a batch of loops, or an end of a bucket.
type step struct {
	run           func() error
	calls         []*call
	posts, awaits *bucket
	name          string // made when the step is first observed
}

// Start allocates the program's memory and makes all of it resident, so that a run which
// does not fit ends here and not hours later, at its longest batch.
func (p *Program) Start(grid mesh.Mesh, rank *comm.Rank) (backend.Machine, error) {
	block, err := host.Alloc(p.variableBytes + p.workspace.Bytes() + passes.Alignment)
	if err != nil {
		return nil, err
	}
	m := &Machine{
		program: p, block: block, pool: pool.New(p.threads), entries: map[*ir.Func]*entry{}, mesh: grid, rank: rank,
	}
	const chunk = 8 << 20
	memory, page := block.Bytes(), os.Getpagesize()
	m.pool.Run(arith.CeilDiv(len(memory), chunk), func(_, task int) {
		for at := task * chunk; at < min(len(memory), (task+1)*chunk); at += page {
			memory[at] = 0
		}
	})
	for f, layout := range p.layouts {
		m.entries[f] = m.bind(f, layout)
	}
	return m, nil
}

// Close stops the threads and frees the memory.
func (m *Machine) Close() error {
	m.rank.Drain() // after a failed run, other ranks may still be reading or writing the block
	m.pool.Close()
	return m.block.Free()
}

// View implements backend.Machine. It lends out the variable's own memory, so nothing is copied.
func (m *Machine) View(v *ir.Variable, size tensor.Shape, view func(*tensor.Tensor) error) error {
	dtype := v.Type().DType
	return view(tensor.FromBytes(dtype, m.storage(v)[:size.Len()*dtype.Size()], size...))
}

// Edit implements backend.Machine.
func (m *Machine) Edit(v *ir.Variable, size tensor.Shape, edit func(*tensor.Tensor) error) error {
	return m.View(v, size, edit)
}

func (m *Machine) storage(v *ir.Variable) []byte {
	return m.memory(&passes.Buffer{Variable: v, Size: v.Type().Bytes()})
}

func (m *Machine) memory(b *passes.Buffer) []byte {
	start := m.program.offset(b)
	return m.block.Bytes()[start : start+b.Size : start+b.Size]
}

func (m *Machine) loopScratch(worker int) []byte {
	start := m.program.variableBytes + worker*m.program.loopScratch
	return m.block.Bytes()[start : start+m.program.loopScratch]
}

// Run implements backend.Machine.
func (m *Machine) Run(f *ir.Func, inputs map[string]*tensor.Tensor, length func(ir.Dim) int) (
	map[string]*tensor.Tensor, error,
) {
	e := m.entries[f]
	m.inputs, m.outputs, m.length = inputs, map[string]*tensor.Tensor{}, length
	e.resize(length)
	for i := range e.steps {
		if err := m.runStep(&e.steps[i]); err != nil {
			return nil, err
		}
	}
	return m.outputs, nil
}

func runInput(c *call) error {
	copy(c.results[0].Data, c.machine.inputs[c.Attr.(ir.Port).Name].Bytes())
	return nil
}

func runOutput(c *call) error {
	output := tensor.New(c.args[0].DType, c.args[0].shape...)
	copy(output.Bytes(), c.args[0].Data)
	c.machine.outputs[c.Attr.(string)] = output
	return nil
}

// runWrite has nothing to do for a value that was computed in its variable's storage.
func runWrite(c *call) error {
	c.copyUnlessSame(c.machine.storage(c.Attr.(*ir.Variable)), c.args[0].Data)
	return nil
}

func runOpaque(c *call) error {
	tensors := make([]*tensor.Tensor, len(c.views))
	for i, v := range c.views {
		if v.value != nil {
			tensors[i] = tensor.FromBytes(v.DType, v.Data, v.shape...)
		}
	}
	for _, result := range c.results {
		clear(result.Data)
	}
	return c.Attr.(*ir.Callback).Run(slices.Clip(tensors[:len(c.args)]), tensors[len(c.args):])
}
