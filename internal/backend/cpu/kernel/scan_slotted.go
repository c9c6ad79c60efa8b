package kernel

import (
	"math"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// SlottedScanArgs describes the next tokens of some sequences, which continue from their states.
type SlottedScanArgs struct {
	ScanArgs
	// Slots has an entry for each sequence. A single sequence has all of the tokens, and otherwise each has one.
	Slots []int32
	// States is [slots, Heads, KeyDim, ValueDim], and is updated in place. A slot is not read at position 0.
	States []float32
}

// slottedSpace is a worker's own memory: one token's part of each argument.
type slottedSpace struct{ q, k, decayed, v, out []float32 }

func carveSlottedSpace(c *carver, a *SlottedScanArgs) slottedSpace {
	row := func(size int) []float32 { return carve[float32](c, size) }
	return slottedSpace{row(a.KeyDim), row(a.KeyDim), row(a.KeyDim), row(a.ValueDim), row(a.ValueDim)}
}

// SlottedScanScratch returns the scratch bytes that SlottedScan needs.
func (s *Set) SlottedScanScratch(a *SlottedScanArgs, threads int) int {
	var c carver
	carveSlottedSpace(&c, a)
	return threads * c.used
}

// SlottedScan writes Out and updates the states. It goes token by token, so its bits do not depend on how a sequence is cut
// into calls.
func (s *Set) SlottedScan(p *pool.Pool, scratch []byte, a *SlottedScanArgs) {
	if a.Tokens == 0 {
		return
	}
	size, workerBytes := a.KeyDim*a.ValueDim, s.SlottedScanScratch(a, 1)
	splitRows(p, len(a.Slots)*a.Heads, a.Tokens/len(a.Slots)*size, func(worker, first, end int) {
		space := carveSlottedSpace(&carver{memory: scratch[worker*workerBytes:]}, a)
		for i := first; i < end; i++ {
			sequence, head := i/a.Heads, i%a.Heads
			state, tokens := a.States[(int(a.Slots[sequence])*a.Heads+head)*size:][:size], tokensOf(sequence, len(a.Slots), a.Tokens)
			if a.Positions[tokens.first] == 0 {
				clear(state)
			}
			for token := tokens.first; token < tokens.end(); token++ {
				s.scanToken(&space, a, state, token*a.Heads+head)
			}
		}
	})
}

// scanToken advances a state by one head of one token, which has that index among all tokens' heads.
func (s *Set) scanToken(space *slottedSpace, a *SlottedScanArgs, state []float32, index int) {
	key, decay := index/(a.Heads/a.KeyHeads)*a.KeyDim, unlessNegligible(math.Exp(float64(a.LogDecay[index])))
	q, k, v := s.loadRow(a.Q, key, space.q), s.loadRow(a.K, key, space.k), s.loadRow(a.V, index*a.ValueDim, space.v)
	if a.Delta {
		copy(space.decayed, k)
		s.scaleLogits(&space.decayed[0], len(k), -decay)
		v = space.v[:copy(space.v, v)]
		s.addWeightedRows[tensor.Float32](v, space.decayed, firstByte(state), 4*a.ValueDim)
		s.scaleLogits(&v[0], len(v), a.Beta[index])
	}
	out := rowBuffer(a.Out, index*a.ValueDim, space.out)
	s.advanceState(out, &state[0], &v[0], k, &q[0], decay)
	s.storeRow(a.Out, index*a.ValueDim, out)
}
