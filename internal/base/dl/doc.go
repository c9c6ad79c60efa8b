// Package dl loads the shared libraries of GPUs and calls their functions, without cgo. A library stays for the life of
// the process.
package dl

import "unsafe"

// A Library is a loaded shared library.
type Library uintptr

// Slice returns an array in a library's memory.
func Slice[T any](address, length uintptr) []T {
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), length)
}
