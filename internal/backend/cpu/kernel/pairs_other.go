//go:build !amd64

package kernel

func hasFastPairs() bool { return false }
