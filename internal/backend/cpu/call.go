package cpu

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// view is a value in memory, dense at the lengths of the current run. An absent argument
// or result has no type and no data.
type view struct {
	kernel.Buf
	value   *ir.Value
	shape   tensor.Shape
	storage []byte // at the bounds
}

// call is a node bound to memory. A Machine makes its calls once and reuses them.
type call struct {
	*ir.Node
	views         []view // args and then results
	args, results []view
	scratch       []byte
	kernels       *kernel.Set
	threads       int
	pool          *pool.Pool
	machine       *Machine
	loop          *loopCall
	resized       bool        // since matMul was last filled in
	matMul        *matMulCall // made by the first run
}

func (p *Program) newCall(n *ir.Node) *call {
	views := make([]view, len(n.Args)+len(n.Results))
	for i, v := range slices.Concat(n.Args, n.Results) {
		if v != nil {
			views[i] = view{Buf: kernel.Buf{DType: v.DType}, value: v, shape: make(tensor.Shape, v.Rank())}
		}
	}
	args, results := views[:len(n.Args)], views[len(n.Args):]
	return &call{Node: n, views: views, args: args, results: results, kernels: p.kernels, threads: p.threads}
}

// callAtBounds returns a call with the largest lengths, and no memory.
func (p *Program) callAtBounds(n *ir.Node) *call {
	c := p.newCall(n)
	c.resize(ir.Dim.Bound)
	return c
}

// resize gives the views the lengths of one run.
func (c *call) resize(length func(ir.Dim) int) {
	c.resized = true
	for i := range c.views {
		v := &c.views[i]
		for d := range v.shape {
			v.shape[d] = length(v.value.Shape[d])
		}
		if v.storage != nil {
			size := v.shape.Len() * v.DType.Size()
			v.Data = v.storage[:size:size]
		}
	}
}

// taskElements is the work in one task of a memory-bound op: enough to repay claiming it.
const taskElements = 16 << 10

// parallel covers [0, count) with ranges, for items of that many elements each.
func (c *call) parallel(count, elements int, job func(worker, from, to int)) {
	step := itemsPerTask(elements)
	c.pool.Run(arith.CeilDiv(count, step), func(worker, task int) { job(worker, task*step, min(count, (task+1)*step)) })
}

func itemsPerTask(elements int) int { return max(1, taskElements/max(1, elements)) }

// around returns the number of elements before, in and after dimensions [from, to).
func around(shape tensor.Shape, from, to int) (outer, middle, inner int) {
	return shape[:from].Len(), shape[from:to].Len(), shape[to:].Len()
}
