package ir

import "github.com/shoal/shoal/tensor"

// OneSequence reports whether pages or slots has one row for all tokens, and not a row for each.
func OneSequence(rows *Value) bool { return rows.Shape[0] == Fixed(1) }

// requireSequences checks that pages or slots, of that rank, has one row or a row for each token.
func (n *Node) requireSequences(what string, rows *Value, rank int, tokens Dim) {
	n.require(rows.Rank() == rank, "%s must have %d dimensions, not the shape %v", what, rank, rows.Shape)
	n.require(OneSequence(rows) || rows.Shape[0] == tokens, "%s have %v rows, not 1 or %v", what, rows.Shape[0], tokens)
}

// requirePages checks a page table, and the number and the size of the pages that it refers to.
func (n *Node) requirePages(pages *Value, count, size Dim) {
	n.requireSequences("the pages", pages, 2, n.Args[0].Shape[0])
	n.require(count.Extent == nil && size.Extent == nil && min(count.Size, size.Size, pages.Shape[1].Size) > 0,
		"there must be a fixed number (%v) of pages of a fixed size (%v), and room for one in the table (%v)",
		count, size, pages.Shape)
}

func inferPagedAttention(n *Node) []Type {
	q, keys, values := n.Args[QArg], n.Args[KeysArg], n.Args[ValuesArg]
	n.require(q.Rank() == 3 && q.Shape[2].Extent == nil && q.Shape[1:].Len() > 0, "%v is not [tokens heads size]", q.Shape)
	n.require(keys.Rank() == 4 && values.Rank() == 4,
		"the caches %v and %v are not [pages heads size pageSize] and [pages heads pageSize size]", keys.Shape, values.Shape)
	n.require((n.Args[KArg] == nil) == (n.Args[VArg] == nil), "k and v must come together")
	n.require(n.Attr.(Attending).Dropout == 0, "has no dropout")
	n.require(!n.Attr.(Attending).Branches, "has no branches")
	count, heads, pageSize := keys.Shape[0], keys.Shape[1], keys.Shape[3]
	n.requirePages(n.Args[PagesArg], count, pageSize)
	results := []Type{
		inferAttending(n, values),
		{q.DType, Shape{count, heads, q.Shape[2], pageSize}},
		{q.DType, Shape{count, heads, pageSize, values.Shape[3]}},
	}
	n.require(keys.Equal(results[1]) && values.Equal(results[2]),
		"the caches are %v and %v, not %v and %v", keys.Type, values.Type, results[1], results[2])
	if n.Args[KArg] == nil {
		clear(results[1:])
	}
	return results
}

func inferPagedPickBlocks(n *Node) []Type {
	picks, q, keys := inferPicks(n), n.Args[0], n.Args[3]
	n.require(keys.Rank() == 3 && keys.DType == q.DType && keys.Shape[2] == q.Shape[2],
		"the keys are %v, not %v [pages pageSize %v]", keys.Type, q.DType, q.Shape[2])
	n.requirePages(n.Args[4], keys.Shape[0], keys.Shape[1])
	return []Type{picks, keys.Type}
}

// pagedAttentionFLOPs counts as if each token saw all of its row of the page table.
func pagedAttentionFLOPs(n *Node, count counter) float64 {
	q, values := n.Args[QArg].Shape, n.Args[ValuesArg].Shape
	return 2 * count(q[:2]...) * count(n.Args[PagesArg].Shape[1], values[2]) * (count(q[2]) + count(values[3]))
}

func pagedPickBlocksFLOPs(n *Node, count counter) float64 {
	keys := count(n.Args[4].Shape[1], n.Args[3].Shape[1])
	return 2 * count(n.Args[0].Shape...) * keys / float64(n.Attr.(Picking).BlockSize)
}

// paging relates tokens to a cache that is laid out as [pages pageSize ...].
type paging struct {
	pairs
	width  Dim    // of the page table as it was given
	table  *Value // [sequences pages], at the bound of that width
	places *Value // [pages pageSize]: the cache's rows, numbered
}

// cachePairs is for tokens whose sequences have a key at each position below a capacity.
func (b *Builder) cachePairs(positions *Value, capacity Dim) pairs {
	keys := b.Emit(Iota, capacity)
	age := b.Apply(Sub, b.Broadcast(b.float32(positions), 1, capacity), b.Broadcast(b.float32(keys), 0, positions.Shape[0]))
	return pairs{b, positions, keys, age}
}

// putRows returns a table as float32, with rows put in at their indices.
func (b *Builder) putRows(table, rows, indices *Value) *Value {
	place := func(x *Value) *Value {
		return b.Emit(Scatter, Lookup{Rows: table.Shape[0], Out: tensor.Float32}, b.float32(x), indices, nil)
	}
	placed, isNew := place(rows), place(b.Broadcast(b.Scalar(1), 0, indices.Shape[0]))
	return b.Apply(Select, b.perRow(isNew, placed), placed, b.float32(table))
}

func (b *Builder) paging(positions, pages *Value, count, size Dim) paging {
	width, flip := Fixed(pages.Shape[1].Size), []int{1, 0}
	return paging{
		pairs:  b.cachePairs(positions, Fixed(width.Size*size.Size)),
		width:  pages.Shape[1],
		table:  b.Emit(Transpose, flip, b.Emit(Resize, width, b.Emit(Transpose, flip, pages))),
		places: b.Reshape(b.Emit(Iota, Fixed(count.Size*size.Size)), count, size),
	}
}

// flat returns a cache with a row for each place.
func (p paging) flat(cache *Value) *Value {
	return p.Reshape(p.float32(cache), cache.Shape.Splice(0, 2, Fixed(p.places.Shape.Len()))...)
}

// put returns a cache with the tokens' rows put in.
func (p paging) put(cache, rows *Value) *Value {
	tokens, width, size := p.queries.Shape[0], p.table.Shape[1], p.places.Shape[1]
	// The IR cannot divide integers, so these look up the quotient and the remainder.
	column := p.rowsAt(p.Reshape(p.Broadcast(p.Emit(Iota, width), 1, size), p.keys.Shape...), p.queries)
	offset := p.rowsAt(p.Reshape(p.Broadcast(p.Emit(Iota, size), 0, width), p.keys.Shape...), p.queries)
	pick := func(x, at *Value) *Value { return p.Reshape(p.Apply(Pick, x, p.Reshape(at, tokens, Fixed(1))), tokens) }
	table, _ := p.Expand(p.table, Shape{tokens, width})
	page := pick(table, p.requireWithin(column, p.width))
	return p.Reshape(p.putRows(p.flat(cache), rows, pick(p.rowsAt(p.places, page), offset)), cache.Shape...)
}

// read returns each sequence's part of a cache, [sequences keys ...]. It has zeros for the keys that are hidden from all of
// the sequence's tokens, and does not look at their pages.
func (p paging) read(cache, hidden *Value) *Value {
	sequences, keys, seen := p.table.Shape[0], p.keys.Shape[0], p.Apply(Equal, hidden, p.Scalar(0))
	if OneSequence(p.table) {
		seen = p.Reshape(p.Apply(Less, p.Scalar(0), p.Reduce(Max, seen, 0, 1)), sequences, keys)
	}
	used := p.Reduce(Max, p.Reshape(seen, sequences, p.table.Shape[1], p.places.Shape[1]), 2, 3)
	places := p.rowsAt(p.places, p.Apply(Select, used, p.table, p.integer(0)))
	rows := p.rowsAt(p.flat(cache), p.Reshape(places, sequences, keys))
	return p.Apply(Select, p.perRow(seen, rows), rows, p.Scalar(0))
}

// multiply multiplies each head of x [tokens heads n] by its sequence's matrix in rows [sequences keys kvHeads size], or by
// that matrix's transpose.
func (p paging) multiply(x, rows *Value, transposed bool) *Value {
	tokens, heads, kvHeads := x.Shape[0], x.Shape[1], rows.Shape[2]
	product := Product{TransposeB: transposed, As: tensor.Float32, Out: tensor.Float32}
	x, rows = p.float32(x), p.Emit(Transpose, []int{0, 2, 1, 3}, rows)
	if OneSequence(rows) {
		return p.swap(p.Emit(MatMul, product, p.swap(x), p.forEachQueryHead(p.Reshape(rows, rows.Shape[1:]...), heads)))
	}
	y := p.Emit(MatMul, product, p.Reshape(x, tokens, kvHeads, Fixed(heads.Size/kvHeads.Size), x.Shape[2]), rows)
	return p.Reshape(y, tokens, heads, y.Shape[3])
}

func decomposePagedAttention(b *Builder, attr any, args []*Value) []*Value {
	keys, values := b.Emit(Transpose, []int{0, 3, 1, 2}, args[KeysArg]), b.Emit(Transpose, []int{0, 2, 1, 3}, args[ValuesArg])
	attend, p := attr.(Attending), b.paging(args[PositionsArg], args[PagesArg], keys.Shape[0], keys.Shape[1])
	results := make([]*Value, 3)
	if args[KArg] != nil {
		keys, values = p.put(keys, args[KArg]), p.put(values, args[VArg])
		results[1], results[2] = b.Emit(Transpose, []int{0, 2, 3, 1}, keys), b.Emit(Transpose, []int{0, 2, 1, 3}, values)
	}
	hidden := p.hidden(attend, args[PicksArg])
	weights, _ := p.weights(attend, args, b.swap(p.multiply(args[QArg], p.read(keys, hidden), true)))
	results[0] = p.multiply(b.swap(weights), p.read(values, hidden), false)
	return results
}

func decomposePagedPickBlocks(b *Builder, attr any, args []*Value) []*Value {
	positions, keys := args[2], args[3]
	p := b.paging(positions, args[4], keys.Shape[0], keys.Shape[1])
	keys = p.put(keys, args[1])
	dots := p.multiply(args[0], b.Broadcast(p.read(keys, p.outOfReach()), 2, Fixed(1)), true)
	return []*Value{b.bestBlocks(attr.(Picking), b.swap(dots), positions, b.Zeros(positions.Type)), keys}
}

func inferCopyRows(n *Node) []Type {
	table, from := n.Args[0], n.Args[1]
	n.requireDim(table, 0)
	n.require(from.Rank() == 1, "from is %v, not a vector", from.Shape)
	n.requireShape("to", n.Args[2], from.Shape...)
	return []Type{table.Type}
}

// wholeRows labels a value whose first dimension an op needs whole.
func wholeRows(v *Value) string { return unsplit(1) + fresh(0, v.Rank()-1) }

func signCopyRows(n *Node) Signature {
	return n.sign(wholeRows(n.Args[0]), "_", "_", wholeRows(n.Args[0]))
}

func signResize(n *Node) Signature { return n.sign(wholeRows(n.Args[0]), wholeRows(n.Args[0])) }

func decomposeCopyRows(b *Builder, _ any, args []*Value) []*Value {
	return []*Value{b.putRows(args[0], b.rowsAt(args[0], args[1]), args[2])}
}
