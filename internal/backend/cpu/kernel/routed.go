package kernel

import "slices"

// A routed product is many small products, one for each expert, over the rows whose ids name it. The kernels sort the
// slots by expert, and run all the products in one parallel pass. Each is cut into pieces that are like MatMul's tasks,
// and pick their rows as they pack them.

// RoutedArgs describes a RoutedProduct or a RoutedOuter.
type RoutedArgs struct {
	// IDs has Slots ids for each of the Tokens. Those outside [First, First+Experts) name nothing.
	IDs            []int32
	Tokens, Slots  int
	First, Experts int
	Terms          []RoutedTerm
	// Out has rows of Width elements. Addend, if not nil, is added to it, and may be it.
	Out    Buf
	Addend []float32
	Width  int
	// Summed gives a RoutedProduct one row for each token, and not one for each slot.
	Summed bool
}

// RoutedTerm is one product of a sum. Of each expert's Height stored rows, Rows take part, from FirstRow on.
type RoutedTerm struct {
	A, B RoutedOperand
	// K is the depth of a RoutedProduct's term.
	K                      int
	Height, FirstRow, Rows int
}

// RoutedOperand is a stack of the experts' matrices, or has a row for each slot, or else for each token.
type RoutedOperand struct {
	Operand
	PerToken bool
}

// groups lists the slots in the order of their experts. Those without one come last.
type groups struct {
	starts        []int32 // of each expert's slots, of the rest, and the end
	slots, tokens []int32
}

func carveGroups(c *carver, a *RoutedArgs) groups {
	count := a.Tokens * a.Slots
	return groups{carve[int32](c, a.Experts+2), carve[int32](c, count), carve[int32](c, count)}
}

// sort fills the lists. Each expert's slots stay in ascending order.
func (g *groups) sort(a *RoutedArgs) {
	groupOf := func(id int32) int { return int(min(uint(int(id)-a.First), uint(a.Experts))) }
	ids := a.IDs[:len(g.slots)]
	clear(g.starts)
	for _, id := range ids {
		g.starts[groupOf(id)]++
	}
	for i := range g.starts[1:] {
		g.starts[i+1] += g.starts[i]
	}
	for slot, id := range slices.Backward(ids) {
		start := &g.starts[groupOf(id)]
		*start--
		g.slots[*start], g.tokens[*start] = int32(slot), int32(slot/a.Slots)
	}
}

// of returns where an expert's slots are in the lists.
func (g *groups) of(expert int) (from, to int) {
	return int(g.starts[expert]), int(g.starts[expert+1])
}

// rows returns the rows that a part of the lists stands for, in a matrix that has one for each token or for each slot.
func (g *groups) rows(perToken bool, from, to int) []int32 {
	if perToken {
		return g.tokens[from:to]
	}
	return g.slots[from:to]
}

// fromRow returns the stored rows from one on.
func (o Operand) fromRow(row int) Operand {
	if o.Format == 0 {
		o.Buf = o.From(row * o.Stride)
		return o
	}
	codes, scales := o.storage()
	o.Buf, o.Scales = o.From(row*codes.Stride), o.Scales[row*scales.Stride:]
	return o
}

// piece is a rectangle of one expert's product.
type piece struct {
	matMul
	block
}

// pieceRunner computes a worker's pieces one behind, so that each hides the fetching of the next.
type pieceRunner struct {
	task    matMulTask
	pieces  [2]piece
	waiting *piece
}

// pieceBounds returns the largest piece of products with these sizes, for its workspace and its height.
func (s *Set) pieceBounds(sizes *MatMulArgs, threads int) *matMul {
	return &matMul{Set: s, MatMulArgs: *sizes, allK: sizes.totalK(), threads: threads}
}

// carvePieceSpace is carveSpace for operands that are picked.
func (m *matMul) carvePieceSpace(c *carver) matMulSpace {
	space := m.carveSpace(c)
	space.gathered = view[byte](carve[float32](c, gatheredRows*max(stripRows, min(m.N, m.gemm.width))))
	return space
}

// spare returns the piece to fill in next.
func (r *pieceRunner) spare() *piece {
	if r.waiting == &r.pieces[0] {
		return &r.pieces[1]
	}
	return &r.pieces[0]
}

// submit takes the spare piece, whose arguments and rectangle are set.
func (r *pieceRunner) submit(s *Set) {
	next := r.spare()
	next.Set = s
	next.planDepth()
	next.k, next.block.depth = 0, next.cutBefore(next.matMul.depth)
	r.run(next.block, &next.matMul)
	r.waiting = next
}

// finish computes the last piece.
func (r *pieceRunner) finish() {
	if r.waiting != nil {
		r.run(block{}, &r.waiting.matMul)
	}
	r.waiting = nil
}

func (r *pieceRunner) run(after block, then *matMul) {
	if r.waiting != nil {
		r.task.matMul = &r.waiting.matMul
		r.task.multiplyRectangle(r.waiting.block, after, then)
	}
}

// startFrom sets dst to the elements of addend from an index on, or to zeros if there is none.
func startFrom(dst, addend []float32, at int) {
	switch {
	case len(dst) == 0:
	case addend == nil:
		clear(dst)
	case &dst[0] != &addend[at]:
		copy(dst, addend[at:at+len(dst)])
	}
}
