package xla

import (
	"cmp"
	"fmt"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// The arguments of Attention, and those that AttentionGrad adds.
const (
	qArg, kArg, vArg, positionsArg = ir.QArg, ir.KArg, ir.VArg, ir.PositionsArg
	sinksArg, picksArg, seedsArg   = ir.SinksArg, ir.PicksArg, ir.SeedsArg
	outArg, logSumsArg, dOutArg    = ir.OutArg, ir.LogSumsArg, ir.DOutArg
)

// attention is an Attention or its gradient. Each of its forms takes zeros in the padding, and leaves zeros there.
type attention struct {
	*lowering
	ir.Attending
	node   *ir.Node
	tokens int // with the padding
	// These bound the documents that are not padding. Each chunk of one counts as a document, unless there are branches.
	most, longest int
}

// fusedAttention is how Program.Attention names the fused form.
const fusedAttention = "cuDNN's fused kernel"

func (l *lowering) attend(n *ir.Node, _ []hlo.Value) []hlo.Value {
	tokens := n.Args[qArg].Shape[0]
	a := &attention{lowering: l, Attending: n.Attr.(ir.Attending), node: n, tokens: l.size(tokens)}
	var promised ir.Documents
	if tokens.Extent != nil {
		promised = tokens.Extent.Documents
	}
	a.most = min(a.tokens, cmp.Or(promised.Most, a.tokens))
	a.longest = min(a.tokens, cmp.Or(promised.Longest, a.tokens))
	if n.Op == ir.Attention {
		a.verifyPositions()
	}
	if a.Chunk >= a.longest {
		a.Chunk = 0
	} else if a.Chunk > 0 && !a.Branches {
		a.most, a.longest = min(a.tokens, a.most+a.tokens/a.Chunk), a.Chunk
	}
	if a.Window >= a.longest {
		a.Window = 0
	}
	var form interface {
		forward() []hlo.Value
		backward() []hlo.Value
	}
	if f, lack := a.fuse(); f != nil {
		form = f
		l.attentions = append(l.attentions, fusedAttention)
	} else {
		form = a.newBlocked()
		l.attentions = append(l.attentions, "blocked, since "+lack)
	}
	if n.Op == ir.AttentionGrad {
		return form.backward()
	}
	return form.forward()
}

func (a *attention) arg(i int) hlo.Value { return a.clean(a.node.Args[i]) }

func (a *attention) has(arg int) bool { return a.node.Args[arg] != nil }

// inChunks turns positions in documents into positions in their chunks.
func (a *attention) inChunks(positions hlo.Value) hlo.Value {
	if a.Chunk == 0 {
		return positions
	}
	return positions.Apply("remainder", a.Chunk)
}

// follows reports which positions are one more than the last, or are the first and 0.
func follows(positions hlo.Value) hlo.Value { return positions.Equal(positions.Add(1).Shift(1)) }

// starts returns, for each token, the first token of its document's trunk, and that of its own trunk or branch.
func (a *attention) starts(positions hlo.Value) (trunk, own hlo.Value) {
	index := a.Iota(positions.Dims[0])
	if !a.Branches {
		trunk = index.Sub(positions)
		return trunk, trunk
	}
	latest := func(marked hlo.Value) hlo.Value {
		last := index.Where(marked, 0)
		for distance := 1; distance < index.Dims[0]; distance *= 2 {
			last = last.Max(last.Shift(distance))
		}
		return last
	}
	return latest(positions.Equal(0)), latest(follows(positions).Apply("not"))
}

func (a *attention) verifyPositions() {
	positions := a.arg(positionsArg)
	rule := inDocuments
	if a.Branches {
		rule = "a branch must start within its document's trunk"
	}
	a.verify(checkOfPositions(a.node, positionsArg, rule), positions, func() hlo.Value {
		valid := positions.Equal(0).Or(follows(positions))
		if !a.Branches {
			return valid
		}
		trunk, own := a.starts(positions)
		parent := trunk.Add(positions).Sub(1) // the token that a branch follows
		return valid.Or(parent.Within(trunk, own).And(own.Take(0, parent).Equal(trunk)))
	})
	most, longest := a.most, a.longest
	if most == a.tokens && longest == a.tokens {
		return
	}
	c := checkOfPositions(a.node, positionsArg, "bounds")
	c.describe = func(token, _, _ int32) error {
		return fmt.Errorf("token %d breaks its dimension's bounds of %d documents and %d tokens in each", token, most, longest)
	}
	a.verify(c, positions, func() hlo.Value {
		trunk, _ := a.starts(positions)
		return a.Iota(a.tokens).Sub(trunk).Less(longest).And(positions.Equal(0).To(hlo.I32).RunningSum().Less(most + 1))
	})
}
