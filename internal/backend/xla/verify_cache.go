package xla

import (
	"fmt"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// verifySequences checks the positions of one sequence, or of a sequence for each token.
func (l *lowering) verifySequences(n *ir.Node, positionsArg int, isOne bool) {
	positions, c := l.value(n.Args[positionsArg]), checkOfPositions(n, positionsArg, "positions count up by one")
	c.rule = isOne
	l.verify(c, positions, func() hlo.Value {
		if isOne {
			return positions.AtLeast(0).And(follows(positions).Or(l.Iota(positions.Dims[0]).Equal(0)))
		}
		return positions.AtLeast(0)
	})
}

// A pageRule is what a check of a page table depends on, so that the layers which agree in it share one.
type pageRule struct {
	positions           *ir.Value
	size, window, chunk int
	writes              bool
}

// verifyPages checks the positions, and each sequence's pages from that of a position on. The table is n's last argument.
func (p *paging) verifyPages(n *ir.Node, positionsArg int, count ir.Dim, first labelled, attend ir.Attending) {
	table, positions := n.Args[len(n.Args)-1], p.value(n.Args[positionsArg])
	rule := pageRule{positions: n.Args[positionsArg], size: p.size}
	p.verifySequences(n, positionsArg, ir.OneSequence(table))
	size, width := int32(p.size), int32(p.table.Dims[1])
	c := check{node: n, indices: n.Args[positionsArg], limit: table.Shape[1], rule: rule}
	c.describe = func(token, position, pages int32) error {
		return fmt.Errorf("position %d, at position %d, is outside [0, %d)", position, token, pages*size)
	}
	p.verify(c, positions, func() hlo.Value { return p.positions.value.AtLeast(0).Reshape(positions.Dims...) })

	from := func(first labelled) hlo.Value {
		columns := labelled{p.Iota(int(width)).Spread(p.table.Dims, 1), "rc"}
		return columns.value.AtLeast(first.like(columns).Div(p.size)).And(p.last.like(columns).AtLeast(columns.value.Mul(p.size)))
	}
	rule.window, rule.chunk = attend.Window, attend.Chunk
	c = check{node: n, indices: table, limit: count, rule: rule}
	c.describe = func(at, page, count int32) error {
		return fmt.Errorf("page %d, in row %d, is outside [0, %d)", page, at/width, count)
	}
	p.verify(c, p.table, func() hlo.Value { return p.table.Within(0, count.Size).Where(from(first), 1) })
	if n.Args[kArg] != nil {
		c.rule = pageRule{positions: rule.positions, size: p.size, writes: true}
		p.verifyWrites(c, "page %d is written twice; the tokens need pages of their own", func() (written, uses hlo.Value) {
			return from(p.positions.at("i", p.Int(0))), p.noUses(count)
		})
	}
}

func (s *slotting) verifySlots(n *ir.Node, positionsArg int) {
	slots, count := n.Args[len(n.Args)-1], n.Args[len(n.Args)-2].Shape[0]
	s.verifySequences(n, positionsArg, s.isOne)
	c := check{node: n, indices: slots, limit: count, rule: n.Args[positionsArg].Shape[0], describe: outside("slot")}
	s.verify(c, s.slots, func() hlo.Value { return s.slots.Within(0, count.Size).Where(s.live, 1) })
	if !s.isOne {
		c.rule = "distinct"
		s.verifyWrites(c, "slot %d is written twice; the sequences need slots of their own", func() (written, uses hlo.Value) {
			return s.live, s.noUses(count)
		})
	}
}

func (l *lowering) verifyCopies(n *ir.Node, from, to hlo.Value) {
	count := n.Args[0].Shape[0]
	l.verifyRange(n, "row", 1, from, count)
	l.verifyRange(n, "row", 2, to, count)
	c := check{node: n, indices: n.Args[2], limit: count, rule: n.Args[1]}
	l.verifyWrites(c, "row %d is written twice, or both read and written", func() (written, uses hlo.Value) {
		return to.AtLeast(0), l.noUses(count).WithRows(from, l.Full(from.Type, 1))
	})
}

func (l *lowering) noUses(count ir.Dim) hlo.Value {
	return l.Full(hlo.Type{Element: hlo.I32, Dims: []int{l.size(count)}}, 0)
}

// verifyWrites checks that each row of a table that is written has no other use. find reports which of the check's indices
// are written, and counts the uses that each row has besides those. The message takes the row.
func (l *lowering) verifyWrites(c check, message string, find func() (written, uses hlo.Value)) {
	indices := l.value(c.indices)
	c.describe = func(_, index, _ int32) error { return fmt.Errorf(message, index) }
	l.verify(c, indices, func() hlo.Value {
		written, uses := find()
		uses = uses.AddRows(indices.Where(written, nowhere), l.Full(indices.Type, 1))
		return uses.Take(0, indices).Less(2).Where(written, 1)
	})
}

func (s *sampler) verifyAdjusted() {
	ids, vocabulary := s.args[ir.AdjustedArg], s.node.Args[ir.LogitsArg].Shape[1]
	width := int32(ids.Dims[1])
	c := check{node: s.node, indices: s.node.Args[ir.AdjustedArg], limit: vocabulary, rule: "or -1"}
	c.describe = func(at, id, limit int32) error {
		return fmt.Errorf("adjusted id %d, in row %d, is outside [0, %d)", id, at/width, limit)
	}
	s.verify(c, ids, func() hlo.Value { return ids.Within(-1, vocabulary.Size) })
}
