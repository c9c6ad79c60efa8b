package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// scanGrads is a ScanGrad, and the sums that its parts add to.
type scanGrads struct {
	*scan
	states, written labelled
	dK              labelled
	dSinceStart     labelled // by its logarithm
	dWeights        labelled
}

func (l *lowering) scanGrad(n *ir.Node, _ []hlo.Value) []hlo.Value {
	s := &scanGrads{scan: l.newScan(n)}
	s.states, s.written, _ = s.passState(s.filled("hmkv", 0))
	dOut := s.arg(dScanArg, "cihmv").to(hlo.F32)
	dNext, dV := s.passBack(dOut)

	s.dK = s.product(s.written.times(s.untilEnd), dNext, "mv")
	s.dSinceStart, s.dWeights = s.filled("chmi", 0), s.filled("chmij", 0)
	dQ := s.readerGrad(s.q, dOut, s.upTo("ji"))
	if s.isDelta {
		dReader := s.readerGrad(s.k.renamed("j", "i"), dV.renamed("j", "i").apply("negate"), s.before("ji"))
		s.dK = s.dK.plus(dReader.renamed("i", "j"))
	}

	// A token's decay acts on all that is written before it and read from it on, by a token or by the next chunk.
	dUntilEnd := s.product(s.k, dNext, "k").times(s.written).sum("v")
	dBeta := s.dWeights.times(s.decays).sum("i").plus(dUntilEnd.times(s.decays.at("i", s.Int(s.lengths['i']-1))))
	readLater := s.sumWhere(s.dWeights.times(s.weights), s.upTo("ti"), "i").plus(dUntilEnd.times(s.untilEnd))
	dLogDecay := readLater.where(s.before("jt")).sum("j").
		plus(s.sumWhere(s.dSinceStart, s.upTo("ti"), "i")).
		plus(s.states.to(hlo.F32).times(dNext.to(hlo.F32)).sum("kv").times(s.across))
	return []hlo.Value{
		s.result(0, dQ, "cihk"), s.result(1, s.dK, "cjhk"), s.result(2, dV, "cjhmv"),
		s.result(3, dLogDecay, "cthm"), s.result(4, dBeta, "cjhm"),
	}
}

// passBack returns the gradients of the state after each chunk, and of v.
func (s *scanGrads) passBack(dOut labelled) (dNext, dV labelled) {
	dWritten := s.product(s.weights.times(s.product(s.q, s.k, "k")), dOut, "i").ordered("chmjv")
	carried := []labelled{s.filled("hmkv", 0), s.filled("chmkv", 0).to(s.operands), dWritten}
	carried = s.loop(s.lengths['c'], carried, func(step hlo.Value, carried []labelled) []labelled {
		c := s.Int(s.lengths['c'] - 1).Sub(step)
		dAfter, k, sinceStart := carried[0], s.k.at("c", c), s.sinceStart.at("c", c)
		dValues := carried[2].at("c", c).plus(s.product(k, dAfter, "k").times(s.untilEnd.at("c", c)))
		dBefore := dAfter.times(s.across.at("c", c)).plus(s.product(s.q.at("c", c), dOut.at("c", c).times(sinceStart), "i"))
		if s.isDelta {
			dValues = s.product(s.inverse.at("c", c), dValues.renamed("j", "i"), "i")
			dBefore = dBefore.minus(s.product(k, dValues.times(sinceStart.renamed("i", "j")), "j"))
		}
		return []labelled{dBefore, carried[1].with(c, dAfter.to(s.operands)), carried[2].with(c, dValues)}
	})
	return carried[1], carried[2]
}

// readerGrad takes rows that read the state and the tokens which they see, and the gradient of what they read. It returns
// the rows' gradient, and adds to the others.
func (s *scanGrads) readerGrad(rows, dAnswers, sees labelled) labelled {
	dPairs := s.product(dAnswers, s.written, "v").where(sees)
	s.dWeights = s.dWeights.plus(dPairs.times(s.product(rows, s.k, "k")))
	dScores := dPairs.times(s.weights).sum("m")
	s.dK = s.dK.plus(s.product(dScores, rows, "i"))
	decayed := dAnswers.times(s.sinceStart)
	s.dSinceStart = s.dSinceStart.plus(s.product(rows, s.states, "k").times(decayed).sum("v"))
	return s.product(decayed, s.states, "mv").plus(s.product(dScores, s.k, "j"))
}
