//go:build !amd64 && !arm64

package kernel

func newRowRoutines(Level) rowRoutines { return rowRoutines{} }
