// Package splitmix is the SplitMix64 generator, with random access to its outputs. Initial weights, the order of rows
// and dropout all derive from it, so changing it would break resuming from existing checkpoints.
package splitmix

const increment = 0x9e3779b97f4a7c15

// Scramble is the generator's finaliser, a bijection that mixes all bits.
func Scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// After returns the output of the generator once it has taken that many steps from state.
func After(state, steps uint64) uint64 { return Scramble(state + steps*increment) }
