package dataset

import (
	"math/bits"

	"github.com/shoal/shoal/internal/base/splitmix"
)

// Each use of the seed draws from a stream of its own. Changing anything in this file changes the order and the
// dropout of every seeded run, and so breaks resuming from existing checkpoints.
const (
	mergeStream = iota + 1
	epochStream
	keyStream
	packStream
)

// hash mixes a seed and some counters into 64 random bits.
func hash(seed int64, counters ...int) uint64 {
	h := mix(0, uint64(seed))
	for _, c := range counters {
		h = mix(h, uint64(c))
	}
	return h
}

// mix returns output number n of the SplitMix64 generator started at state.
func mix(state, n uint64) uint64 { return splitmix.After(state, n+1) }

// A permutation reorders 0..n-1 without a table, so any position of any epoch is at hand at once. It is a Feistel
// network over a power of four, applied again until the result is below n. The zero value is the identity.
type permutation struct {
	n, key   uint64
	halfBits int
}

const (
	feistelRounds = 6
	minHalfBits   = 4 // narrower halves mix poorly
)

func newPermutation(n int, shuffle bool, key uint64) permutation {
	if !shuffle {
		return permutation{}
	}
	return permutation{n: uint64(n), key: key, halfBits: max(minHalfBits, (bits.Len(uint(n-1))+1)/2)}
}

func (p permutation) at(i int) int {
	if p.n == 0 {
		return i
	}
	mask := uint64(1)<<p.halfBits - 1
	left, right := uint64(i)>>p.halfBits, uint64(i)&mask
	for {
		for round := range uint64(feistelRounds) {
			left, right = right, left^mix(p.key, right*feistelRounds+round)&mask
		}
		if x := left<<p.halfBits | right; x < p.n {
			return int(x)
		}
	}
}

// inverse returns the i for which at(i) is x.
func (p permutation) inverse(x int) int {
	if p.n == 0 {
		return x
	}
	mask := uint64(1)<<p.halfBits - 1
	left, right := uint64(x)>>p.halfBits, uint64(x)&mask
	for {
		for round := uint64(feistelRounds); round > 0; round-- {
			left, right = right^mix(p.key, left*feistelRounds+round-1)&mask, left
		}
		if i := left<<p.halfBits | right; i < p.n {
			return int(i)
		}
	}
}
