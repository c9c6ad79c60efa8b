//go:build !amd64 && !arm64

package kernel

func newAttentionRoutines(Level) attentionRoutines { return plainAttentionRoutines() }
