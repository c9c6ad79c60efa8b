package ir

// requireSlots checks the slots and the states, which are n's last arguments, and returns the type of the states.
func (n *Node) requireSlots(state ...Dim) Type {
	states, slots := n.Args[len(n.Args)-2], n.Args[len(n.Args)-1]
	n.requireSequences("the slots", slots, 1, n.Args[0].Shape[0])
	n.requireDim(states, 0)
	return n.requireFloat32("the table of states", states, Shape(state).Splice(0, 0, Fixed(states.Shape[0].Size))...)
}

func inferSlottedConv(n *Node) []Type {
	checkConv(n)
	x, taps := n.Args[0], n.Args[1].Shape[1].Size
	return []Type{x.Type, n.requireSlots(Fixed(taps-1), x.Shape[1])}
}

func inferSlottedScan(n *Node) []Type { return []Type{n.Args[2].Type, n.requireSlots(checkScan(n)...)} }

func decomposeSlottedConv(b *Builder, attr any, args []*Value) []*Value {
	x, positions, states, slots := b.float32(args[0]), args[2], args[4], args[5]
	state, kept := b.rowsAt(states, slots), states.Shape[1].Size
	if OneSequence(slots) {
		state = b.Reshape(state, states.Shape[1:]...)
	}
	seen := make([]*Value, kept+1)
	seen[kept] = x
	for tap := range kept {
		if OneSequence(slots) {
			seen[tap] = b.earlier(x, positions, state, kept-tap)
		} else {
			rows := b.Reshape(b.Emit(Slice, Between(1, tap, tap+1), state), x.Shape...)
			seen[tap] = b.unlessBeforeStart(rows, positions, kept-tap)
		}
	}
	y := b.convolve(attr.(Convolving), seen, args[1], args[3])
	switch {
	case kept == 0:
		return []*Value{y, states}
	case OneSequence(slots):
		state = b.lastRows(seen[1:], state)
	default:
		state = b.Emit(Concat, 1, seen[1:]...)
	}
	return []*Value{y, b.putRows(states, b.Reshape(state, states.Shape.Splice(0, 1, slots.Shape[0])...), slots)}
}

// lastRows stacks the last row of each matrix. If they have no rows, it returns otherwise.
func (b *Builder) lastRows(matrices []*Value, otherwise *Value) *Value {
	tokens, channels := matrices[0].Shape[0], matrices[0].Shape[1]
	count := b.Reduce(Sum, b.Broadcast(b.Scalar(1), 0, tokens), 0, 1)
	isLast := b.Apply(Equal, b.float32(b.Emit(Iota, tokens)), b.Apply(Sub, count, b.Scalar(1)))
	var rows []*Value
	for _, all := range matrices {
		last := b.Reduce(Sum, b.Apply(Select, b.perRow(isLast, all), all, b.Scalar(0)), 0, 1)
		rows = append(rows, b.Reshape(last, Fixed(1), channels))
	}
	return b.Apply(Select, count, b.Emit(Concat, 0, rows...), otherwise)
}
