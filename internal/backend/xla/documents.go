package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
)

// A class is the documents with more tokens than shorter, and at most length. cuDNN's workspace, its statistics and its grid
// grow with the number of documents in a call times the longest, which for one long document among many short ones would
// be hundreds of times the tokens. So each class of lengths gets a call of its own, and only few documents can be long.
type class struct {
	shorter, length int
	slots           int // at least as many as there can be documents
}

// classesOf returns classes for that many tokens, in at most that many documents of at most that length. The lengths divide
// the tokens, so that cuDNN can see them as rows without a copy. In each class, slots times length is about slack times the
// tokens or less.
func classesOf(tokens, documents, longest, slack int) (classes []class) {
	for length := divisorFrom(tokens, longest); ; {
		if documents*length <= slack*tokens || length == 1 {
			return append(classes, class{0, length, documents})
		}
		shorter := divisorFrom(tokens, arith.CeilDiv(length, slack))
		for shorter >= length || tokens%shorter != 0 {
			shorter--
		}
		classes = append(classes, class{shorter, length, min(documents, tokens/(shorter+1))})
		length = shorter
	}
}

// divisorFrom returns the smallest divisor of n that is not below least.
func divisorFrom(n, least int) int {
	for n%least != 0 {
		least++
	}
	return least
}

// A documentClass is a class with the documents that the device finds for it. They fill the first slots, in order.
type documentClass struct {
	class
	lengths hlo.Value // of each slot, or 0
	starts  hlo.Value // the first token of each slot and of one more, or else the end of all tokens
	// For each token: whether it is in the class, and if so its slot and its position.
	isMember, slot, position hlo.Value
}

// find lists the class's documents, given each token's position and whether it is the last of a document. Whatever the
// positions, which may be wrong, all documents lie within the tokens.
func (c class) find(m *hlo.Module, positions, isLast hlo.Value) documentClass {
	tokens := positions.Dims[0]
	index := m.Iota(tokens)
	length := positions.Max(0).Min(index).Add(1)
	ends := isLast.And(length.Within(c.shorter+1, c.length+1))
	slot := ends.To(hlo.I32).RunningSum().Sub(ends.To(hlo.I32))
	bySlot := func(x hlo.Value) hlo.Value {
		return m.Full(hlo.Type{Element: hlo.I32, Dims: []int{c.slots}}, 0).AddRows(slot.Where(ends, nowhere), x)
	}
	starts := bySlot(index.Add(1).Sub(length).Sub(tokens)).Fit(0, c.slots+1).Add(tokens)
	position := index.Sub(starts.Take(0, slot))
	return documentClass{c, bySlot(length), starts, position.AtLeast(0), slot, position}
}
