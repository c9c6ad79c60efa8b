package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// slotting is a table of states, and the slots in it of one sequence with all the tokens, or of a sequence for each.
type slotting struct {
	*lowering
	isOne        bool
	table, slots hlo.Value
	live         hlo.Value // for each sequence, whether it has a token
}

// newSlotting is for a node whose last arguments are the table and the slots.
func (l *lowering) newSlotting(n *ir.Node, positionsArg int) *slotting {
	table, slots := n.Args[len(n.Args)-2], n.Args[len(n.Args)-1]
	s := &slotting{lowering: l, isOne: ir.OneSequence(slots), table: l.value(table), slots: l.value(slots)}
	s.live = l.Iota(s.slots.Dims[0]).Less(l.length(n.Args[positionsArg].Shape[0]))
	s.verifySlots(n, positionsArg)
	return s
}

// states returns those of the sequences.
func (s *slotting) states() hlo.Value { return s.table.Take(0, s.slots) }

// with returns the table with new states.
func (s *slotting) with(states hlo.Value) hlo.Value {
	return s.table.WithRows(s.slots.Where(s.live, nowhere), states.Reshape(s.table.Resized(0, s.slots.Dims[0]).Dims...))
}

func (l *lowering) slottedConv(n *ir.Node, args []hlo.Value) []hlo.Value {
	s, x := l.newSlotting(n, 2), args[0].To(hlo.F32)
	c, states := l.newConvolution(args), s.states()
	kept := c.taps - 1
	switch {
	case kept == 0:
		return []hlo.Value{c.result(n), s.table}
	case s.isOne:
		rows := hlo.Concat(0, states.Reshape(states.Dims[1:]...), x)
		c.earlier = c.shifting(rows)
		length := l.length(n.Args[0].Shape[0])
		seen := c.positions.Fit(0, 1).Reshape().Add(length)
		states = rows.Block(0, length, kept)
		states = states.Where(l.Iota(kept).Add(seen).AtLeast(kept).Spread(states.Dims, 0), 0)
	default:
		rows := hlo.Concat(1, states, x.Reshape(states.Resized(1, 1).Dims...))
		c.earlier = func(distance int) hlo.Value { return rows.Slice(1, kept-distance, c.taps-distance).Reshape(x.Dims...) }
		seen := c.positions.Add(1).Spread(states.Dims, 0)
		states = rows.Slice(1, 1, c.taps).Where(l.Iota(kept).Spread(states.Dims, 1).Add(seen).AtLeast(kept), 0)
	}
	return []hlo.Value{c.result(n), s.with(states)}
}

func (l *lowering) slottedScan(n *ir.Node, args []hlo.Value) []hlo.Value {
	s := l.newSlotting(n, scanPositionsArg)
	if !s.isOne {
		out, states := scanOneToken(args, s.states())
		return []hlo.Value{out, s.with(states)}
	}
	chunked := l.newScan(n)
	out, state := chunked.forward(labelled{s.states().Reshape(chunked.dims("hmkv")...), "hmkv"})
	return []hlo.Value{out, s.with(state.ordered("hmkv").value)}
}

// scanOneToken is the recurrence as graph.DeltaRule defines it, with scan's labels and r for the sequences. Its products are
// written as sums, which XLA fuses with the reading of the states.
func scanOneToken(args []hlo.Value, states hlo.Value) (out, newStates hlo.Value) {
	v, keyHeads := args[vArg], args[kArg].Dims[1]
	ofKey := func(arg int) labelled { return labelled{args[arg].To(hlo.F32), "rhk"} }
	ofHead := func(x hlo.Value, labels string) labelled {
		return labelled{x.To(hlo.F32).Reshape(x.Resized(1, keyHeads, v.Dims[1]/keyHeads).Dims...), labels}
	}
	state := ofHead(states, "rhmkv").where(labelled{args[scanPositionsArg].AtLeast(1), "r"})
	state = state.times(ofHead(args[logDecayArg].Exp(), "rhm"))
	written := ofHead(v, "rhmv")
	if args[betaArg].Exists() {
		written = written.minus(state.times(ofKey(kArg)).sum("k")).times(ofHead(args[betaArg], "rhm"))
	}
	state.value = state.value.Add(ofKey(kArg).like(state).Mul(written.like(state)))
	return state.times(ofKey(qArg)).sum("k").value.Reshape(v.Dims...), state.value
}

// slottedScanScratch counts the chunks of one sequence, or else the old and the new state of each.
func slottedScanScratch(d *Device, n *ir.Node) int {
	table, slots := n.Args[len(n.Args)-2], n.Args[len(n.Args)-1]
	if ir.OneSequence(slots) {
		return scanScratch(d, n)
	}
	return 2 * slots.Shape.Len() * table.Bytes() / max(1, table.Shape[0].Size)
}

func (l *lowering) copyRows(n *ir.Node, args []hlo.Value) hlo.Value {
	table, shape := args[0], n.Args[1].Shape
	from, to := l.masked(args[1], shape, nowhere, 0), l.masked(args[2], shape, nowhere, 0)
	l.verifyCopies(n, from, to)
	return table.WithRows(to, table.Take(0, from))
}
