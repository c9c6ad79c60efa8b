package xla

import (
	"math/bits"
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// The arguments of Scan after q, k and v, and those that ScanGrad adds.
const (
	logDecayArg = vArg + 1 + iota
	scanPositionsArg
	betaArg
	dScanArg
)

const (
	scanChunk = 64
	// forgetting is a logarithm of a decay that leaves exactly nothing. A document starts with it.
	forgetting = -1e4
)

// scan is a Scan or its gradient, in the terms of package kernel's scanTask. Chunks lie across documents here. All that
// stays within a chunk is done for every chunk at once, and a loop only passes the state on.
//
// The labels are c for chunks, h for key heads, m for the heads that share one, and k and v for the elements of a key and a
// value. Within a chunk, token i reads, token j writes, and token t is any between.
type scan struct {
	*lowering
	node     *ir.Node
	lengths  map[rune]int
	operands hlo.Element // of the large products
	isDelta  bool

	q, k, v, beta labelled
	starts        labelled // where a document does

	decays, weights      labelled // D, and D∘beta
	sinceStart, untilEnd labelled
	across               labelled // the decay over a whole chunk
	inverse              labelled // (I + L)⁻¹
}

func (l *lowering) newScan(n *ir.Node) *scan {
	q, v := l.sizes(n.Args[qArg].Shape), l.sizes(n.Args[vArg].Shape)
	chunk := max(1, min(scanChunk, l.tuning.attentionBlock, q[0]))
	s := &scan{lowering: l, node: n, operands: hlo.F32, isDelta: n.Args[betaArg] != nil, lengths: map[rune]int{
		'c': max(1, arith.CeilDiv(q[0], chunk)), 'i': chunk, 'j': chunk, 'h': q[1], 'm': v[1] / q[1], 'k': q[2], 'v': v[2],
	}}
	s.q, s.k, s.v = s.arg(qArg, "cihk"), s.arg(kArg, "cjhk"), s.arg(vArg, "cjhmv")
	if s.v.value.Element == hlo.BF16 { // a state could overflow float16
		s.operands = hlo.BF16
	}
	s.beta = s.filled("cjhm", 1)
	if s.isDelta {
		s.beta = s.arg(betaArg, "cjhm")
	}
	s.findDecays()
	if s.isDelta {
		s.invert(s.weights.times(s.product(s.k.renamed("j", "i"), s.k, "k")))
	}
	return s
}

func (s *scan) dims(labels string) (dims []int) {
	for _, label := range labels {
		dims = append(dims, s.lengths[label])
	}
	return dims
}

func (s *scan) filled(labels string, x float64) labelled {
	return labelled{s.Full(hlo.Type{Element: hlo.F32, Dims: s.dims(labels)}, x), labels}
}

// inChunks labels an array that has a row for each token.
func (s *scan) inChunks(x hlo.Value, labels string) labelled {
	return labelled{x.Fit(0, s.lengths['c']*s.lengths['i']).Reshape(s.dims(labels)...), labels}
}

// arg has zeros in its padding, with which a token leaves the state as it is.
func (s *scan) arg(i int, labels string) labelled { return s.inChunks(s.clean(s.node.Args[i]), labels) }

// result gives x, in the order of the labels, the shape of a result, if the node has that.
func (s *scan) result(i int, x labelled, labels string) hlo.Value {
	if s.node.Results[i] == nil {
		return hlo.Value{}
	}
	dims, value := s.sizes(s.node.Results[i].Shape), x.ordered(labels).value
	return value.Reshape(slices.Concat([]int{s.lengths['c'] * s.lengths['i']}, dims[1:])...).Fit(0, dims[0])
}

// product is dot with operands that tensor cores take at full speed, if the arguments are no more precise than that.
func (s *scan) product(x, y labelled, over string) labelled {
	return x.to(s.operands).dot(y.to(s.operands), over)
}

// pairs applies a test to the indices of two tokens of a chunk.
func (s *scan) pairs(labels string, test func(first, second hlo.Value) hlo.Value) labelled {
	index, square := s.Iota(s.lengths['i']), s.dims("ij")
	return labelled{test(index.Spread(square, 0), index.Spread(square, 1)), labels}
}

// before holds where the first label's token is the earlier, and upTo also where they are the same.
func (s *scan) before(labels string) labelled {
	return s.pairs(labels, func(first, second hlo.Value) hlo.Value { return first.Less(second) })
}

func (s *scan) upTo(labels string) labelled {
	return s.pairs(labels, func(first, second hlo.Value) hlo.Value { return second.AtLeast(first) })
}

// sumWhere sums x over a label, once for each index of a condition's other label. It never rounds to TF32.
func (s *scan) sumWhere(x, condition labelled, over string) labelled {
	defer func(allowed bool) { s.TF32 = allowed }(s.TF32)
	s.TF32 = false
	return x.dot(condition.to(hlo.F32), over)
}

// findDecays sums the logarithms between each pair of tokens. Differences of running sums would lose their digits after one
// strong decay.
func (s *scan) findDecays() {
	positions := s.node.Args[scanPositionsArg]
	s.starts = s.inChunks(s.masked(s.value(positions).Equal(0), positions.Shape, 0, 0), "ci")
	logs := s.arg(logDecayArg, "cihm").ordered("chmi")
	logs.value = s.Scalar(hlo.F32, forgetting).Where(s.starts.like(logs), logs.value.Max(forgetting))
	logs = logs.renamed("i", "t")
	spread := labelled{logs.like(s.filled("chmij", 0).renamed("i", "t")), "chmtj"}
	s.decays = s.sumWhere(spread.where(s.before("jt")), s.upTo("ti"), "t").ordered("chmij").apply("exponential")
	s.decays = s.decays.where(s.upTo("ji"))
	s.weights = s.decays.times(s.beta)
	s.sinceStart = s.sumWhere(logs, s.upTo("ti"), "t").apply("exponential")
	last := s.Int(s.lengths['i'] - 1)
	s.untilEnd, s.across = s.weights.at("i", last), s.sinceStart.at("i", last)
}

// invert finds the inverses of blocks on the diagonal, and doubles their size until one is left. Summing the powers of L
// would take as many products, but those can grow by many orders of magnitude before they cancel.
func (s *scan) invert(lower labelled) {
	corners := func(level hlo.Value) labelled { // below the diagonal, between blocks of 2^level tokens
		return lower.where(s.pairs("ij", func(i, j hlo.Value) hlo.Value {
			return j.Less(i).And(i.Apply("xor", j).Right(level).Equal(1))
		}))
	}
	multiply := func(x, y labelled) labelled { return x.renamed("j", "t").dot(y.renamed("i", "t"), "t") }
	identity := s.filled(lower.labels, 1).where(s.pairs("ij", func(i, j hlo.Value) hlo.Value { return i.Equal(j) }))
	s.inverse = identity.minus(corners(s.Int(0)))
	if levels := bits.Len(uint(s.lengths['i'] - 1)); levels > 1 {
		s.inverse = s.loop(levels-1, []labelled{s.inverse}, func(step hlo.Value, inverse []labelled) []labelled {
			return []labelled{inverse[0].minus(multiply(inverse[0], multiply(corners(step.Add(1)), inverse[0])))}
		})[0]
	}
}

// passState returns the state before each chunk, W, and the state after the last chunk.
func (s *scan) passState(first labelled) (states, written, final labelled) {
	first = first.where(s.starts.at("c", s.Int(0)).at("i", s.Int(0)).apply("not"))
	carried := []labelled{first, s.filled("chmkv", 0).to(s.operands)}
	if s.isDelta {
		carried = append(carried, s.filled("chmjv", 0))
	}
	carried = s.loop(s.lengths['c'], carried, func(c hlo.Value, carried []labelled) []labelled {
		state, k, w := carried[0], s.k.at("c", c), s.v.at("c", c).to(hlo.F32)
		carried[1] = carried[1].with(c, state.to(s.operands))
		if s.isDelta {
			w = w.minus(s.product(k, state, "k").times(s.sinceStart.at("c", c).renamed("i", "j")))
			w = s.product(s.inverse.at("c", c), w, "j").renamed("i", "j")
			carried[2] = carried[2].with(c, w)
		}
		carried[0] = state.times(s.across.at("c", c)).plus(s.product(k, w.times(s.untilEnd.at("c", c)), "j"))
		return carried
	})
	if s.isDelta {
		return carried[1], carried[2], carried[0]
	}
	return carried[1], s.v.to(hlo.F32), carried[0]
}

// forward returns the output, and the state after the last token.
func (s *scan) forward(first labelled) (out hlo.Value, final labelled) {
	states, written, final := s.passState(first)
	read := s.product(s.weights.times(s.product(s.q, s.k, "k")), written, "j")
	return s.result(0, read.plus(s.product(s.q, states, "k").times(s.sinceStart)), "cihmv"), final
}

func (l *lowering) scan(n *ir.Node, _ []hlo.Value) hlo.Value {
	l.verifyOrder(n, scanPositionsArg)
	s := l.newScan(n)
	out, _ := s.forward(s.filled("hmkv", 0))
	return out
}

// scanScratch counts, for each token and head, a share of a state, rows of a chunk's square matrices, and rows of values.
func scanScratch(_ *Device, n *ir.Node) int {
	const float32Bytes = 4
	v, keySize := n.Args[vArg].Shape, n.Args[qArg].Shape[2].Size
	states, squares, rows := 1, 2, 2
	if n.Args[betaArg] != nil {
		squares, rows = 3, 3
	}
	if n.Op == ir.ScanGrad {
		states, squares, rows = 2*states, 2*squares, 2*rows
	}
	each := states*keySize*v[2].Size/scanChunk + squares*scanChunk + rows*v[2].Size
	return float32Bytes * v[:2].Len() * each
}
