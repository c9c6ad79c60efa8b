//go:build !amd64

package kernel

func newRowRoutines(Level) rowRoutines { return rowRoutines{} }
