//go:build !amd64 && !arm64

package kernel

func newGemmRoutines(Level) gemmRoutines { return plainGemmRoutines() }
