//go:build !amd64

package kernel

func newQuantizeRoutines(Level) quantizeRoutines { return quantizeRoutines{} }
