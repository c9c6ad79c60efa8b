//go:build !amd64 && !arm64

package kernel

func newVectorRoutines(Level) vectorRoutines { return plainVector() }

func newNormRoutines(Level) normRoutines { return plainNorm() }

func newRopeRoutines(Level) ropeRoutines { return plainRope() }

func newLossRoutines(Level) lossRoutines { return plainLoss() }
