//go:build !amd64 && !arm64

package kernel

// useAssembly has nothing to do, since the only level is Plain.
func (*Set) useAssembly() {}
