//go:build !amd64

package kernel

func newPackRoutines(Level) packRoutines { return plainPackRoutines() }
