package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// routedOperands returns the two operands as the term reads them.
func (l *lowering) routedOperands(n *ir.Node) (a, b hlo.Value) {
	term := n.Attr.(ir.Routing).Terms[0]
	a, b = l.clean(n.Args[1]).To(hlo.ElementOf(term.A)), l.clean(n.Args[2]).To(hlo.ElementOf(term.B))
	if isWidenedBFloat16(n.Args[1]) && isWidenedBFloat16(n.Args[2]) && a.Element == hlo.F32 {
		return a.To(hlo.BF16), b.To(hlo.BF16) // the same terms, at many times the speed
	}
	return a, b
}

func (l *lowering) routedProduct(n *ir.Node, _ []hlo.Value) hlo.Value {
	attr, ids, result := n.Attr.(ir.Routing), l.value(n.IDs()), l.typeOf(n.Results[0].Type)
	if slices.Contains(ids.Dims, 0) {
		return l.Full(result, 0)
	}
	r, over := l.route(n, ids), 1
	if r.term.TransposeB {
		over = 2
	}
	x, weights := l.routedOperands(n)
	width, perTurn := result.Dims[len(result.Dims)-1], r.blocks*r.height
	multiply := func(turn hlo.Value, as hlo.Element) hlo.Value {
		matrices := weights.Take(0, r.stackRows(r.ofTurn(r.experts, turn)))
		return r.rowsOf(x, r.ofTurn(r.slots, turn)).Dot(matrices, as, 1, []int{2}, []int{over}).Reshape(perTurn, width)
	}
	rounded := attr.Out
	if attr.Sum {
		result.Element, rounded = hlo.F32, tensor.Float32
	}
	if sumsEachTurn(n) { // Each token fetches its terms. A scatter would add them in any order.
		return r.loop(l.Full(result, 0), func(turn, sums hlo.Value) hlo.Value {
			return sums.Add(takeOrZeros(multiply(turn, hlo.F32), r.placeOf.Sub(turn.Mul(perTurn))).Sum(1))
		})
	}
	sorted := l.Full(hlo.Type{Element: result.Element, Dims: []int{r.places(), width}}, 0)
	sorted = r.loop(sorted, func(turn, rows hlo.Value) hlo.Value {
		return rows.WithBlock(0, turn.Mul(perTurn), multiply(turn, productType(x, rounded)).To(result.Element))
	})
	if attr.Sum {
		return takeOrZeros(sorted, r.placeOf).Sum(1)
	}
	return takeOrZeros(sorted, r.placeOf)
}

// sumsEachTurn reports whether a product's terms are added up as they come, which saves holding them. The other tokens then
// decide how a token's terms are grouped, and so its last bits, which a steady dimension forbids.
func sumsEachTurn(n *ir.Node) bool { return n.Attr.(ir.Routing).Sum && !isSteady(n.IDs().Shape[0]) }

// takeOrZeros returns rows of a matrix for a matrix of indices, and zeros for an index outside it.
func takeOrZeros(rows, indices hlo.Value) hlo.Value {
	taken := rows.Take(0, indices)
	return taken.Where(indices.Within(0, rows.Dims[0]).Spread(taken.Dims, 0, 1), 0)
}

func (l *lowering) routedOuter(n *ir.Node, args []hlo.Value) hlo.Value {
	ids, stack := l.value(n.IDs()), args[0]
	if !stack.Exists() {
		stack = l.Full(l.typeOf(n.Results[0].Type), 0)
	}
	if slices.Contains(ids.Dims, 0) {
		return stack
	}
	r := l.route(n, ids)
	dy, x := l.routedOperands(n)
	return r.loop(stack, func(turn, stack hlo.Value) hlo.Value {
		slots := r.ofTurn(r.slots, turn)
		padded := func(v hlo.Value) hlo.Value {
			rows := r.rowsOf(v, slots)
			return rows.Where(slots.AtLeast(0).Spread(rows.Dims, 0, 1), 0)
		}
		matrices := padded(dy).Dot(padded(x), hlo.F32, 1, []int{1}, []int{1})
		return r.addMatrices(stack, r.ofTurn(r.experts, turn), matrices)
	})
}

// addMatrices adds each block's matrix to its expert's, in a fixed order. Large ones go one by one, which passes over each
// once. Small ones would not repay a kernel each, so those of one expert are first summed in a few passes over them all.
func (r *routing) addMatrices(stack, experts, matrices hlo.Value) hlo.Value {
	rows, columns := matrices.Dims[1], matrices.Dims[2]
	if rows*columns < r.tuning.largeExpert {
		distinct, sums := sumRepeats(experts, matrices)
		return stack.AddRows(r.stackRows(distinct), sums)
	}
	return r.Loop(r.blocks, []hlo.Value{stack}, func(block hlo.Value, stack []hlo.Value) []hlo.Value {
		first := r.firstRows(experts.Block(0, block, 1)).Reshape()
		sum := stack[0].Block(0, first, rows).Add(matrices.Block(0, block, 1).Reshape(rows, columns))
		return []hlo.Value{stack[0].WithBlock(0, first, sum)}
	})[0]
}

// routedScratch counts a turn's arrays, and the rows of a product while they are in sorted order.
func routedScratch(d *Device, n *ir.Node) int {
	attr, result, plan := n.Attr.(ir.Routing), n.Results[0], d.tuning.blocksOf(n, fullBucket)
	switch {
	case n.Op == ir.RoutedOuter:
		return plan.elements * result.DType.Size()
	case sumsEachTurn(n):
		return plan.elements * attr.Terms[0].B.Size()
	case attr.Sum:
		return plan.elements*attr.Terms[0].B.Size() + plan.places()*result.Shape[1].Size*tensor.Float32.Size()
	}
	return plan.elements*attr.Terms[0].B.Size() + plan.places()*result.Shape[2].Size*result.DType.Size()
}
