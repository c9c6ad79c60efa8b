package ir

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// The arguments of Attention, and those that AttentionGrad adds.
const (
	QArg = iota
	KArg
	VArg
	PositionsArg
	SinksArg
	PicksArg
	SeedsArg
	OutArg
	LogSumsArg
	DOutArg
)

// PagedAttention takes its caches and their pages in place of the seeds.
const (
	KeysArg = SeedsArg + iota
	ValuesArg
	PagesArg
)

// keyHeads returns the number of heads that an op of attention has for its keys and values.
func keyHeads(n *Node) Dim {
	if n.Op == PagedAttention {
		return n.Args[KeysArg].Shape[1]
	}
	return n.Args[KArg].Shape[1]
}

// signAttention is labelled, but the heads h split only between the groups that share a head of k.
func signAttention(text string) func(*Node) Signature {
	return func(n *Node) Signature {
		sig := labelled(text)(n)
		sig.Multiples['h'] = keyHeads(n).Size
		return sig
	}
}

// pairingFLOPs is for an op with that many products over the size of a key, and over that of a value. Each pairs every
// query with the keys up to its own.
func pairingFLOPs(overKeys, overValues float64) func(*Node, counter) float64 {
	return func(n *Node, count counter) float64 {
		q, v := n.Args[QArg].Shape, n.Args[VArg].Shape
		return (overKeys*count(q[2]) + overValues*count(v[2])) * count(q[:2]...) * (count(q[0]) + 1)
	}
}

// inferAttending checks what all ops of attention share, and returns the type of the output. v is the values or their cache.
func inferAttending(n *Node, v *Value) Type {
	q, sinks, picks, attend := n.Args[QArg], n.Args[SinksArg], n.Args[PicksArg], n.Attr.(Attending)
	tokens, heads, kvHeads, valueSize := q.Shape[0], q.Shape[1], keyHeads(n), v.Shape[v.Rank()-1]
	n.requireShape("k", n.Args[KArg], tokens, kvHeads, q.Shape[2])
	n.requireShape("v", n.Args[VArg], tokens, kvHeads, valueSize)
	n.require(valueSize == q.Shape[2] || min(valueSize.Size, q.Shape[2].Size) > 0, "a head of q or of v is empty")
	for other := range present(n.Args[KArg : VArg+1]) {
		n.require(other.DType == q.DType, "q is %v, but k or v is %v; cast them to one type", q.DType, other.DType)
	}
	n.requireShape("positions", n.Args[PositionsArg], tokens)
	n.requireShape("the sinks", sinks, tokens, heads)
	n.require(sinks == nil || sinks.DType == tensor.Float32, "the sinks are not float32")
	n.require(heads.Extent == nil && kvHeads.Extent == nil && kvHeads.Size > 0 && heads.Size%kvHeads.Size == 0,
		"the query heads (%v) must be a fixed multiple of the key heads (%v)", heads, kvHeads)
	n.require(min(attend.Window, attend.Chunk) >= 0 && attend.SoftCap >= 0,
		"the window, the chunk and the soft cap must not be negative")
	if picks != nil {
		n.require(picks.Rank() == 2 && picks.Shape[0] == tokens && picks.Shape[1].Extent == nil && picks.Shape[1].Size > 0,
			"the picked blocks are %v, not [%v picks]", picks.Shape, tokens)
		n.require(attend.BlockSize > 0, "picked blocks need a positive size")
		n.require(!attend.Branches, "branches cannot pick blocks")
	}
	return Type{q.DType, Shape{tokens, heads, valueSize}}
}

func inferAttention(n *Node) []Type {
	q, k, v, seeds := n.Args[QArg], n.Args[KArg], n.Args[VArg], n.Args[SeedsArg]
	n.require(q.Rank() == 3 && k.Rank() == 3 && v.Rank() == 3,
		"%v, %v and %v are not [tokens heads size]", q.Shape, k.Shape, v.Shape)
	out, dropout := inferAttending(n, v), n.Attr.(Attending).Dropout
	n.requireShape("dropout's seeds", seeds, q.Shape[:2]...)
	n.require(dropout >= 0 && dropout < 1, "dropout %v is outside [0, 1)", dropout)
	n.require(dropout == 0 || seeds != nil, "dropout needs random seeds")
	return []Type{out, {tensor.Float32, q.Shape[:2]}}
}

func inferAttentionGrad(n *Node) []Type {
	forward, dOut := inferAttention(n), n.Args[DOutArg]
	n.requireShape("the output", n.Args[OutArg], forward[0].Shape...)
	n.requireShape("logSumExp", n.Args[LogSumsArg], forward[1].Shape...)
	n.require(dOut.Equal(forward[0]), "the output's gradient is %v, not %v", dOut.Type, forward[0])
	var dSinks Type
	if sinks := n.Args[SinksArg]; sinks != nil {
		dSinks = sinks.Type
	}
	return []Type{n.Args[QArg].Type, n.Args[KArg].Type, n.Args[VArg].Type, dSinks}
}

func attentionGrad(p *pullback) []*Value {
	dOut := p.Cast(p.dy(0), p.y().DType)
	grads := p.EmitAll(AttentionGrad, p.node.Attr, slices.Concat(p.node.Args, p.node.Results, []*Value{dOut})...)
	return []*Value{QArg: grads[0], KArg: grads[1], VArg: grads[2], SinksArg: grads[3]}
}

// swap exchanges the first two dimensions of x, of which it has three.
func (b *Builder) swap(x *Value) *Value { return b.Emit(Transpose, []int{1, 0, 2}, x) }

// quotients returns each of some indices below a bound, divided by a number and rounded down, as float32.
func (b *Builder) quotients(indices *Value, bound, divisor int) *Value {
	divisor = max(1, min(divisor, bound))
	count := arith.CeilDiv(bound, divisor)
	table := b.Reshape(b.Broadcast(b.float32(b.Emit(Iota, Fixed(count))), 1, Fixed(divisor)), Fixed(count*divisor))
	return b.Emit(Gather, Lookup{Rows: table.Shape[0], Out: tensor.Float32}, table, indices)
}

// pairs relates each query to each key.
type pairs struct {
	*Builder
	queries, keys *Value // their positions
	// age, [queries keys], is the number of tokens from the key to the query. The key is in the query's document, and not after
	// the query, if that is between 0 and the query's position.
	age *Value
}

// documentPairs is for the tokens of a run of documents.
func (b *Builder) documentPairs(positions *Value) pairs {
	tokens := positions.Shape[0]
	index := b.float32(b.Emit(Iota, tokens))
	return pairs{b, positions, positions, b.Apply(Sub, b.Broadcast(index, 1, tokens), b.Broadcast(index, 0, tokens))}
}

// branched returns the pairs of documents that have branches. Ages then go by positions, and are -1 between branches.
func (p pairs) branched() pairs {
	index, positions := p.float32(p.Emit(Iota, p.keys.Shape[0])), p.float32(p.keys)
	key, later := p.ofKey(index), p.Apply(Less, p.age, p.Scalar(0))
	// lastKey returns, for each query, the last key up to its own that has a mark, or -1.
	lastKey := func(marks *Value) *Value {
		candidates := p.Apply(Select, p.Apply(Less, later, marks), key, p.Scalar(-1))
		return p.Reduce(Max, candidates, 1, 2)
	}
	age := p.Apply(Sub, p.ofQuery(positions), p.ofKey(positions))
	trunk := lastKey(p.Apply(Equal, p.ofKey(positions), p.Scalar(0)))
	// Within the query's own trunk or branch, and not just before it, positions and indices are equally far apart.
	ownStart := p.Apply(Add, lastKey(p.Apply(Less, p.Scalar(0), p.Apply(Abs, p.Apply(Sub, age, p.age)))), p.Scalar(1))
	shared := p.Apply(Sub, positions, p.Apply(Sub, index, ownStart))
	within := func(first, end *Value) *Value {
		return p.Apply(Less, p.Apply(Less, key, p.ofQuery(first)), p.Apply(Less, key, p.ofQuery(end)))
	}
	seen := p.Apply(Add, within(trunk, p.Apply(Add, trunk, shared)), within(ownStart, p.Apply(Add, index, p.Scalar(1))))
	p.age = p.Apply(Select, seen, age, p.Scalar(-1))
	return p
}

// ofQuery and ofKey repeat a number that each query, or each key, has.
func (p pairs) ofQuery(x *Value) *Value { return p.perRow(p.float32(x), p.age) }
func (p pairs) ofKey(x *Value) *Value   { return p.perColumn(p.float32(x), p.age) }

// partOf returns, for some positions, which of the document's parts of that size each is in.
func (p pairs) partOf(positions *Value, size int) *Value {
	return p.quotients(positions, p.keys.Shape[0].Size, size)
}

// outOfReach is not 0 where the key is after the query, or in another document.
func (p pairs) outOfReach() *Value {
	return p.Apply(Add, p.Apply(Less, p.age, p.Scalar(0)), p.Apply(Less, p.ofQuery(p.queries), p.age))
}

// hidden is not 0 where the query does not see the key.
func (p pairs) hidden(attend Attending, picks *Value) *Value {
	hidden := p.outOfReach()
	if attend.Window > 0 {
		hidden = p.Apply(Add, hidden, p.Apply(Less, p.Scalar(float64(attend.Window-1)), p.age))
	}
	if attend.Chunk > 0 {
		earlier := p.Apply(Less, p.ofKey(p.partOf(p.keys, attend.Chunk)), p.ofQuery(p.partOf(p.queries, attend.Chunk)))
		hidden = p.Apply(Add, hidden, earlier)
	}
	if picks != nil {
		hidden = p.Apply(Add, hidden, p.unpicked(picks, attend.BlockSize))
	}
	return hidden
}

// unpicked is 1 where the key's block is finished by the time of the query, which has not picked it.
func (p pairs) unpicked(picks *Value, size int) *Value {
	block := p.ofKey(p.partOf(p.keys, size))
	finished := p.Apply(Less, p.Scale(block, float64(size)), p.Apply(Sub, p.ofQuery(p.queries), p.Scalar(float64(size-2))))
	matches := p.Apply(Equal, p.Broadcast(block, 2, picks.Shape[1]), p.Broadcast(p.float32(picks), 1, block.Shape[1]))
	return p.Apply(Less, p.Reduce(Max, matches, 2, 3), finished)
}

// forEachQueryHead repeats each head of x [kvHeads keys size] for the query heads that share it.
func (b *Builder) forEachQueryHead(x *Value, heads Dim) *Value {
	return b.Reshape(b.Broadcast(b.float32(x), 1, Fixed(heads.Size/x.Shape[0].Size)), heads, x.Shape[1], x.Shape[2])
}

// dots returns the products [heads queries keys] of q [queries heads size] with keys [kvHeads keys size].
func (b *Builder) dots(q, keys *Value) *Value {
	product := Product{TransposeB: true, As: tensor.Float32, Out: tensor.Float32}
	return b.Emit(MatMul, product, b.swap(b.float32(q)), b.forEachQueryHead(keys, q.Shape[1]))
}

// weights turns dots into attention's weights, and also returns the logarithms of their denominators.
func (p pairs) weights(attend Attending, args []*Value, dots *Value) (weights, logSums *Value) {
	scores := p.softCap(p.Scale(dots, float64(attend.Scale)), attend.SoftCap)
	scores = p.Apply(Select, p.perColumn(p.hidden(attend, args[PicksArg]), scores), p.Scalar(math.Inf(-1)), scores)
	logSums = p.LogSumExp(scores)
	if sinks := args[SinksArg]; sinks != nil {
		column := func(x *Value) *Value { return p.Reshape(x, dots.Shape[0], dots.Shape[1], Fixed(1)) }
		logSums = p.LogSumExp(p.Emit(Concat, 2, column(logSums), column(p.Emit(Transpose, []int{1, 0}, sinks))))
	}
	return p.Apply(Exp, p.Apply(Sub, scores, p.perRow(logSums, scores))), logSums
}

// mix returns attention's output, for values [kvHeads keys size].
func (b *Builder) mix(weights, values *Value) *Value {
	product := Product{As: tensor.Float32, Out: tensor.Float32}
	return b.swap(b.Emit(MatMul, product, weights, b.forEachQueryHead(values, weights.Shape[0])))
}

func decomposeAttention(b *Builder, attr any, args []*Value) []*Value {
	attend, positions := attr.(Attending), args[PositionsArg]
	related := b.documentPairs(positions)
	if attend.Branches {
		related = related.branched()
	}
	weights, logSums := related.weights(attend, args, b.dots(args[QArg], b.swap(b.float32(args[KArg]))))
	if attend.Dropout > 0 {
		seeds := b.Emit(Transpose, []int{1, 0}, args[SeedsArg])
		weights = b.Drop(weights, b.Apply(Hash, b.perRow(seeds, weights), b.perColumn(positions, weights)), attend.Dropout)
	}
	return []*Value{b.mix(weights, b.swap(b.float32(args[VArg]))), b.Emit(Transpose, []int{1, 0}, logSums)}
}

func decomposeAttentionGrad(b *Builder, attr any, args []*Value) []*Value {
	wants := []tensor.DType{QArg: tensor.Float32, KArg: tensor.Float32, VArg: tensor.Float32, SinksArg: 0}
	if args[SinksArg] != nil {
		wants[SinksArg] = tensor.Float32
	}
	grads := b.differentiateComposite(Attention, attr, args[:OutArg], args[DOutArg:], wants)
	return []*Value{grads[QArg], grads[KArg], grads[VArg], grads[SinksArg]}
}
