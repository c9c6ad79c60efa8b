//go:build !amd64

package kernel

func newAttentionRoutines(Level) attentionRoutines { return plainAttentionRoutines() }
