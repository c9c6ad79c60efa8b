package kernel

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

const (
	guardBytes = 256
	poison     = 0xff // a NaN in every float type, so that a stray read spoils the result
)

// eachLevel runs a subtest for every level that this CPU has.
func eachLevel(t *testing.T, test func(t *testing.T, s *Set)) {
	for _, level := range Levels() {
		t.Run(level.String(), func(t *testing.T) { test(t, New(level)) })
	}
}

func newPool(t testing.TB, threads int) *pool.Pool {
	p := pool.New(threads)
	t.Cleanup(p.Close)
	return p
}

// guardedBytes returns poisoned memory that starts skew bytes past a 64-byte boundary.
// The test fails at its end if the zones on either side were written.
func guardedBytes(t testing.TB, size, skew int) []byte {
	all := bytes.Repeat([]byte{poison}, size+skew+2*guardBytes+64)
	start := guardBytes + int(-uintptr(unsafe.Pointer(&all[0]))%64) + skew
	end := start + size
	t.Cleanup(func() {
		for _, zone := range [][]byte{all[:start], all[end:]} {
			if bytes.Count(zone, []byte{poison}) != len(zone) {
				t.Errorf("a write landed outside a buffer of %d bytes", size)
			}
		}
	})
	return all[start:end:end]
}

// guardedScratch returns aligned, poisoned scratch memory between guard zones.
func guardedScratch(t testing.TB, size int) []byte { return guardedBytes(t, size, 0) }

// guardedBuf returns n NaNs between guard zones, aligned to one element only.
func guardedBuf(t testing.TB, dtype tensor.DType, n int) Buf {
	return Buf{dtype, guardedBytes(t, n*dtype.Size(), dtype.Size())}
}

// randomBuf is a guardedBuf of standard normal values.
func randomBuf(t testing.TB, rng *rand.Rand, dtype tensor.DType, n int) Buf {
	b := guardedBuf(t, dtype, n)
	for i := range n {
		b.SetAt(i, float32(rng.NormFloat64()))
	}
	return b
}
