// Package dl loads shared libraries, such as MPI's and those of GPUs, and calls their functions without cgo.
package dl

import "unsafe"

// A Library is a loaded shared library.
type Library uintptr

// Slice returns an array in a library's memory.
func Slice[T any](address, length uintptr) []T {
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), length)
}
