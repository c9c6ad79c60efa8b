package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// sampler is a Sample. It sorts nothing, and skips each cut and each place of the list that no row asks for.
type sampler struct {
	*lowering
	node *ir.Node
	args []hlo.Value
	ids  hlo.Value // of the logits, [rows vocabulary]
}

func (l *lowering) sample(n *ir.Node, args []hlo.Value) []hlo.Value {
	logits := args[ir.LogitsArg]
	s := &sampler{lowering: l, node: n, args: args, ids: l.Iota(logits.Dims[1]).Spread(logits.Dims, 1)}
	x := s.adjusted()
	faults := logits.Less(math.Inf(1)).And(x.Less(math.Inf(1))).Apply("not").To(hlo.I32).Largest(1)
	sound := faults.Equal(0).And(x.Largest(1).AtLeast(-math.MaxFloat32))

	scaled := logits.Sub(s.perRow(logits.Largest(1))).Mul(s.perRow(args[ir.LogScaleArg]))
	logProbs := scaled.Sub(s.perRow(scaled.Exp().Sum(1).Apply("log")))
	report := func(ids hlo.Value) (listed, theirs hlo.Value) {
		ids = ids.Where(sound.Spread(ids.Dims, 0), -1)
		return ids, logProbs.TakeEach(ids).Where(ids.AtLeast(0), 0)
	}
	rows := logits.Dims[0]
	drawn, ofDrawn := report(s.draw(x).Reshape(rows, 1))
	listed, ofListed := report(s.list())
	return []hlo.Value{drawn.Reshape(rows), ofDrawn.Reshape(rows), listed, ofListed}
}

func (s *sampler) perRow(x hlo.Value) hlo.Value { return x.Spread(s.ids.Dims, 0) }

// most returns the greatest of an I32 for each row, without those of the padding.
func (s *sampler) most(x hlo.Value) hlo.Value {
	return s.masked(x, s.node.Args[ir.LogitsArg].Shape, 0, 0).Largest(0)
}

// firstBest returns, for each row, the first id with the greatest rank, and that rank.
func (s *sampler) firstBest(ranks hlo.Value) (ids, best hlo.Value) {
	best = ranks.Largest(1)
	return s.ids.Where(ranks.Equal(s.perRow(best)), math.MaxInt32).Least(1), best
}

// adjusted returns the logits with their penalties and biases.
func (s *sampler) adjusted() hlo.Value {
	logits, ids, penalty := s.args[ir.LogitsArg], s.args[ir.AdjustedArg], s.args[ir.PenaltyArg]
	if ids.Dims[1] == 0 {
		return logits
	}
	s.verifyAdjusted()
	rows, vocabulary := logits.Dims[0], logits.Dims[1]
	x := logits.TakeEach(ids)
	x = x.Mul(penalty).Where(x.Apply("negate").AtLeast(0), x.Div(penalty)).Add(s.args[ir.BiasArg])
	at := s.Iota(rows).Mul(vocabulary).Spread(ids.Dims, 0).Add(ids).Where(ids.Within(0, vocabulary), nowhere)
	at = s.masked(at, s.node.Args[ir.AdjustedArg].Shape, nowhere, 0, 1)
	return logits.Reshape(rows*vocabulary).WithRows(at, x).Reshape(logits.Dims...)
}

// draw follows the definition in package ir.
func (s *sampler) draw(x hlo.Value) hlo.Value {
	temperature, topK, topP := s.args[ir.TemperatureArg], s.args[ir.TopKArg], s.args[ir.TopPArg]
	draws := s.Scalar(hlo.F32, 0).Less(temperature)
	scores := x.Sub(s.perRow(x.Largest(1))).Div(s.perRow(temperature))
	ranks, weights := rankOf(x), scores.Exp()

	kept := s.cut(ranks, s.Full(ranks.Type, 1), topK, draws.And(topK.AtLeast(1)))
	mass := weights.Where(kept, 0)
	kept = kept.And(s.cut(ranks, mass, mass.Sum(1).Mul(topP), draws.And(topP.Less(1))))
	kept = kept.And(weights.AtLeast(s.perRow(s.args[ir.MinPArg]))).Or(ranks.Equal(s.perRow(ranks.Largest(1))))

	w := hash(s.perRow(s.args[ir.DrawKeysArg]), s.ids).As(hlo.U32).To(hlo.F32).Add(0.5).Mul(0x1p-32).Min(1 - 0x1p-24)
	noisy := scores.Sub(w.Apply("negate").Apply("log_plus_one").Apply("negate").Apply("log")).Where(kept, math.Inf(-1))
	ids, _ := s.firstBest(rankOf(noisy).Where(s.perRow(draws), ranks))
	return ids
}

// cut reports where the tokens of a greater rank weigh less than a row's share. It keeps all of a row that is not to be cut.
// It finds the lowest rank that stays one bit at a time, each with a sum over the vocabulary.
func (s *sampler) cut(ranks, weights, share, wanted hlo.Value) hlo.Value {
	const bits = 32
	narrow := func(bit hlo.Value, lowest []hlo.Value) []hlo.Value {
		tried := lowest[0].Add(s.Int(math.MinInt32).Right(bit))
		suffices := weights.Where(ranks.AtLeast(s.perRow(tried)), 0).Sum(1).AtLeast(share)
		return []hlo.Value{tried.Where(suffices.And(wanted), lowest[0])}
	}
	lowest := []hlo.Value{s.Full(hlo.Type{Element: hlo.I32, Dims: share.Dims}, math.MinInt32)}
	lowest = s.Loop(s.most(wanted.To(hlo.I32)), lowest, func(_ hlo.Value, lowest []hlo.Value) []hlo.Value {
		return s.Loop(bits, lowest, narrow)
	})
	return ranks.AtLeast(s.perRow(lowest[0]))
}

// list returns the likeliest ids. Each turn finds the one that follows the last in their order.
func (s *sampler) list() hlo.Value {
	top, longest := s.args[ir.TopArg], s.node.Attr.(int)
	ids := s.Full(top.Resized(0, top.Dims[0], longest), -1)
	if longest == 0 {
		return ids
	}
	ranks, turns := rankOf(s.args[ir.LogitsArg]), s.most(top).Min(min(longest, s.ids.Dims[1]))
	state := []hlo.Value{ids, s.Full(top.Type, -1), s.Full(top.Type, math.MaxInt32)}
	return s.Loop(turns, state, func(turn hlo.Value, state []hlo.Value) []hlo.Value {
		lastID, lastRank := s.perRow(state[1]), s.perRow(state[2])
		follows := ranks.Less(lastRank).Or(ranks.Equal(lastRank).And(lastID.Less(s.ids)))
		id, rank := s.firstBest(ranks.Where(follows, math.MinInt32))
		return []hlo.Value{state[0].WithBlock(1, turn, id.Where(turn.Less(top), -1).Reshape(top.Dims[0], 1)), id, rank}
	})[0]
}

// sampleScratch counts the adjusted logits, their ranks and their weights.
func sampleScratch(_ *Device, n *ir.Node) int { return 3 * n.Args[ir.LogitsArg].Bytes() }
