//go:build (linux || darwin) && (amd64 || arm64)

package mpi

import (
	"unsafe"

	"github.com/ebitengine/purego"
)

// object is a loaded shared library.
type object uintptr

// process finds the symbols of the C library.
const process = object(purego.RTLD_DEFAULT)

func load(name string) (object, error) {
	// Open MPI's plug-ins expect the library's symbols to be global.
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	return object(handle), err
}

func (o object) unload() error { return purego.Dlclose(uintptr(o)) }

// symbol returns the address of an exported name, or zero.
func (o object) symbol(name string) uintptr {
	address, _ := purego.Dlsym(uintptr(o), name)
	return address
}

// call calls a C function that takes integers and pointers and returns an int.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) int32 {
	result, _, _ := purego.SyscallN(function, args...)
	return int32(result)
}

// saveSignals returns a function that puts back today's signal handlers. UCX and Open MPI install their own, for
// SIGSEGV and SIGHUP among others. Those would turn Go's nil-pointer panics into crashes, and the ones without
// SA_ONSTACK would overflow a goroutine's stack.
func saveSignals() (restore func()) {
	const signals = 64
	sigaction := process.symbol("sigaction")
	actions := new([signals + 1][32]uint64) // room for any platform's struct sigaction
	var saved []uintptr
	for signal := uintptr(1); signal <= signals; signal++ {
		if call(sigaction, signal, 0, uintptr(unsafe.Pointer(&actions[signal]))) == 0 {
			saved = append(saved, signal)
		}
	}
	return func() {
		for _, signal := range saved {
			call(sigaction, signal, uintptr(unsafe.Pointer(&actions[signal])), 0)
		}
	}
}
