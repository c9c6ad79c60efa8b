//go:build !amd64 && !arm64

package kernel

func newPackRoutines(Level) packRoutines { return plainPackRoutines() }
