package xla

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// A check is something about a node's indices that the device verifies.
type check struct {
	node     *ir.Node
	indices  *ir.Value
	limit    ir.Dim // of the indices
	rule     any    // tells apart the checks of the same indices and limit; one that repeats is left out
	describe func(position, index, limit int32) error
}

// verify records a fault unless each index passes. The fault is four numbers: which check failed, counted from 1, and the
// position, the index and the limit. The earliest one stays.
func (l *lowering) verify(c check, indices hlo.Value, passes func() hlo.Value) {
	count := tensor.Shape(indices.Dims).Len()
	same := func(other check) bool {
		return other.indices == c.indices && other.limit == c.limit && other.rule == c.rule
	}
	if count == 0 || slices.ContainsFunc(l.checks, same) {
		return
	}
	l.checks = append(l.checks, c)
	passed := l.masked(passes(), c.indices.Shape, 1, hlo.Run(0, len(indices.Dims))...).Reshape(count)
	position := l.Int(count).Where(passed, l.Iota(count)).Least(0)
	fault := hlo.Concat(0, l.Int(len(l.checks)).Where(position.Less(count), 0).Reshape(1), position.Reshape(1),
		indices.Reshape(count).Block(0, position, 1), l.length(c.limit).Reshape(1))
	if l.fault.Exists() {
		fault = fault.Where(l.fault.Slice(0, 0, 1).Reshape().Equal(0), l.fault)
	}
	l.fault = fault
}

func (l *lowering) verifyRange(n *ir.Node, what string, arg int, indices hlo.Value, limit ir.Dim) {
	c := check{node: n, indices: n.Args[arg], limit: limit, describe: outside(what)}
	l.verify(c, indices, func() hlo.Value { return indices.Within(0, l.length(limit)) })
}

func outside(what string) func(position, index, limit int32) error {
	return func(position, index, limit int32) error {
		return fmt.Errorf("%s %d, at position %d, is outside [0, %d)", what, index, position, limit)
	}
}

const inDocuments = "positions count up from 0 in each document"

// checkOfPositions is for those in an argument, which must follow a rule.
func checkOfPositions(n *ir.Node, arg int, rule string) check {
	return check{node: n, indices: n.Args[arg], rule: rule, describe: func(token, position, _ int32) error {
		return fmt.Errorf("token %d has position %d; %s", token, position, rule)
	}}
}
