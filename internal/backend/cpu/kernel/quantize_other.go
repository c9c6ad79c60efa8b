//go:build !amd64 && !arm64

package kernel

func newQuantizeRoutines(Level) quantizeRoutines { return quantizeRoutines{} }
