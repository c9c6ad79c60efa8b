package cpu

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// operand describes matrix number index of a stack of them in v, read as the type as.
func operand(v *view, index int, transposed bool, as tensor.DType) kernel.Operand {
	last := len(v.shape) - 1
	o := kernel.Operand{Buf: v.From(index * v.shape[last-1:].Len()), Stride: v.shape[last], Transposed: transposed}
	if v.DType.Size() != 2 && as != tensor.Float32 {
		o.Round = as
	}
	return o
}

// viewOf returns the argument that a member of c's node takes.
func (c *call) viewOf(v *ir.Value) *view { return &c.args[slices.Index(c.Args, v)] }

// matMulCall is a product's arguments, which are kept from run to run.
type matMulCall struct {
	*call
	kernel.MatMulArgs
	terms    []kernel.Term
	firstRow int // of the matrix in hand, in the stack of results
}

func newMatMulCall(c *call) *matMulCall {
	m := &matMulCall{call: c, terms: make([]kernel.Term, len(productOf(c.Node).Attr.(ir.Products).Terms))}
	if c.loop != nil {
		m.Epilogue = m.runLoop
	}
	return m
}

// describe fills in product number index of a stack, but not where it goes.
func (m *matMulCall) describe(index int) {
	n, out := productOf(m.Node), m.results[0].shape
	m.M, m.N = out[len(out)-2], out[len(out)-1]
	for i, t := range n.Attr.(ir.Products).Terms {
		aValue, bValue, scales := n.Term(i)
		a, term := m.viewOf(aValue), &m.terms[i]
		term.K = a.shape[len(a.shape)-1]
		if t.TransposeA {
			term.K = a.shape[len(a.shape)-2]
		}
		term.A, term.B = operand(a, index, t.TransposeA, t.A), operand(m.viewOf(bValue), index, t.TransposeB, t.B)
		if scales != nil {
			term.B.Format, term.B.Scales, term.B.Stride = t.Format, m.viewOf(scales).Float32s(), m.N
			if t.TransposeB {
				term.B.Stride = term.K
			}
		}
	}
	m.K, m.A, m.B, m.More = m.terms[0].K, m.terms[0].A, m.terms[0].B, m.terms[1:]
	m.OutStride, m.firstRow = m.N, index*m.M
}

func (m *matMulCall) runLoop(worker int, t kernel.Tile) {
	m.loop.Run(m.machine.loopScratch(worker), &m.loop.args, kernel.Block{
		Row: m.firstRow + t.Row, Col: t.Col, Rows: t.Rows, Cols: t.Cols, Tile: t.Data, TileStride: t.Stride,
	})
}

// firstMatMul describes the first product of a stack.
func firstMatMul(c *call) *kernel.MatMulArgs {
	m := newMatMulCall(c)
	m.describe(0)
	return &m.MatMulArgs
}

func matMulScratch(c *call) int { return c.kernels.MatMulScratch(firstMatMul(c), c.threads) }

// aim fills in where the matrix in hand goes.
func (m *matMulCall) aim() {
	first := m.firstRow * m.N
	if l := m.loop; l != nil {
		l.args.Width, m.Touched = m.N, l.appendMatrices(m.Touched[:0], first)
		return
	}
	m.Out = m.results[0].From(first).Float32s()
	if m.Args[0] != nil {
		m.Addend = m.args[0].From(first).Float32s()
	}
}

func runMatMul(c *call) error {
	if c.matMul == nil {
		c.matMul = newMatMulCall(c)
	}
	m, shape := c.matMul, c.results[0].shape
	count := shape[:len(shape)-2].Len()
	for i := range count {
		if c.resized || count > 1 {
			m.describe(i)
			m.aim()
		}
		c.kernels.MatMul(c.pool, c.scratch, &m.MatMulArgs)
	}
	c.resized = false
	return nil
}
