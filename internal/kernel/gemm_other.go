//go:build !amd64

package kernel

func newGemmRoutines(Level) gemmRoutines { return plainGemmRoutines() }
