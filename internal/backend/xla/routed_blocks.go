package xla

import (
	"math/bits"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// XLA has a ragged product, but most of its back ends multiply every row by every matrix to compute it. So the slots are
// sorted by expert into blocks of one height, each expert's last block is padded, and a loop multiplies a batch of blocks at
// each turn. The blocks are short enough that there is never more padding than there are slots, however many the experts.

// blockPlan is the sizes of a routed op's loop, which has room for any routing.
type blockPlan struct {
	turns, blocks, height int // the blocks are those of one turn
	elements              int // of a turn's operands and products
}

// blocksOf plans the loop of a routed op.
func (t tuning) blocksOf(n *ir.Node, b bucket) blockPlan {
	const efficientHeight, blocksPerExpert, turnsPerRank = 256, 4, 4
	r, second := n.Attr.(ir.Routing), n.Args[2].Shape
	slots, rows, columns := n.IDs().Shape.Lengths(b.size).Len(), r.Terms[0].Rows.Len(), b.size(second[len(second)-1])
	perExpert := max(1, slots/r.Ranks()/r.Experts)
	height := 1 << (bits.Len(uint(min(perExpert, max(efficientHeight, perExpert/blocksPerExpert)))) - 1)
	all, each := max(1, (slots+min(slots, r.Experts)*(height-1))/height), rows*columns+height*(rows+columns)
	turns := arith.CeilDiv(all, max(1, t.routed/each))
	if r.Ranks() > 1 { // most turns are skipped, so they must be short for the others to be full
		turns = max(turns, turnsPerRank*r.Ranks())
	}
	blocks := arith.CeilDiv(all, turns)
	return blockPlan{turns: arith.CeilDiv(all, blocks), blocks: blocks, height: height, elements: blocks * each}
}

// places returns the number of rows in all the blocks.
func (p blockPlan) places() int { return p.turns * p.blocks * p.height }

// routing is a routed op whose slots have been given their places in the blocks.
type routing struct {
	*lowering
	blockPlan
	term     ir.RoutedTerm
	perToken int       // slots
	slots    hlo.Value // [all blocks, height]: the slot in each place, or nowhere
	experts  hlo.Value // of each block; any expert for an empty one
	placeOf  hlo.Value // [tokens k]: that of each slot, or nowhere
	needed   hlo.Value // if it exists, the turns that have any slots
}

func (l *lowering) route(n *ir.Node, ids hlo.Value) *routing {
	attr := n.Attr.(ir.Routing)
	r := &routing{lowering: l, blockPlan: l.tuning.blocksOf(n, l.bucket), term: attr.Terms[0], perToken: ids.Dims[1]}
	count := ids.Dims[0] * ids.Dims[1]
	first, _ := l.window(attr.Window, ir.Fixed(0))
	keys := l.masked(ids.Sub(first.Div(r.term.Height)), n.IDs().Shape, nowhere, 0).Reshape(count)
	keys = keys.Where(keys.Within(0, attr.Experts), attr.Experts)
	sorted, from := keys.Sorted()

	// gathering returns a vector that has each value at its index, and nowhere at the others.
	gathering := func(size int, indices, values hlo.Value) hlo.Value {
		return l.Full(hlo.Type{Element: hlo.I32, Dims: []int{size}}, nowhere).AddRows(indices, values.Sub(nowhere))
	}
	loads := l.Full(hlo.Type{Element: hlo.I32, Dims: []int{attr.Experts}}, 0).AddRows(keys, l.Full(keys.Type, 1))
	padding := loads.Add(r.height - 1).Div(r.height).Mul(r.height).Sub(loads)
	places := l.Iota(count).Add(padding.RunningSum().Sub(padding).Take(0, sorted)).Where(sorted.Less(attr.Experts), nowhere)

	all := r.turns * r.blocks
	r.slots = gathering(r.places(), places, from).Reshape(all, r.height)
	r.experts = keys.Take(0, r.slots.Slice(1, 0, 1).Reshape(all)).Min(attr.Experts - 1)
	r.placeOf = gathering(count, from, places).Reshape(ids.Dims...)
	if attr.Ranks() > 1 {
		perTurn := r.blocks * r.height
		r.needed = loads.Add(padding).Sum(0).Add(perTurn - 1).Div(perTurn)
	}
	return r
}

// loop passes a value through the turns. A rank with only some of the experts must have room for all the slots, but it
// usually gets few, so there the loop ends with the last block that has any.
func (r *routing) loop(x hlo.Value, body func(turn, x hlo.Value) hlo.Value) hlo.Value {
	step := func(turn hlo.Value, state []hlo.Value) []hlo.Value { return []hlo.Value{body(turn, state[0])} }
	if r.needed.Exists() {
		return r.Loop(r.needed, []hlo.Value{x}, step)[0]
	}
	return r.Loop(r.turns, []hlo.Value{x}, step)[0]
}

// ofTurn returns a turn's part of the slots or of the experts.
func (r *routing) ofTurn(x, turn hlo.Value) hlo.Value {
	return x.Block(0, turn.Mul(r.blocks), r.blocks)
}

// rowsOf returns the rows of x for some slots. For nowhere it returns any row.
func (r *routing) rowsOf(x, slots hlo.Value) hlo.Value {
	if len(x.Dims) == 2 {
		return x.Take(0, slots.Div(r.perToken))
	}
	return x.Reshape(x.Dims[0]*x.Dims[1], x.Dims[2]).Take(0, slots)
}

// firstRows returns where the term's rows of some experts start in the stack.
func (r *routing) firstRows(experts hlo.Value) hlo.Value {
	return experts.Mul(r.term.Height).Add(r.term.Rows.Start)
}

// stackRows returns the indices of all those rows, which are negative for an expert that is nowhere.
func (r *routing) stackRows(experts hlo.Value) hlo.Value {
	dims := []int{experts.Dims[0], r.term.Rows.Len()}
	return r.firstRows(experts).Spread(dims, 0).Add(r.Iota(dims[1]).Spread(dims, 1))
}
