//go:build (linux || darwin) && (amd64 || arm64)

package dl

import (
	"runtime"

	"github.com/ebitengine/purego"
)

// Supported says whether this build can load the libraries of GPUs, which exist only for Linux.
const Supported = runtime.GOOS == "linux"

// Process stands for the libraries that the process started with, such as the C library.
const Process = Library(purego.RTLD_DEFAULT)

// Open loads a library. A name without a folder finds one that is already loaded, or else searches as the system does.
func Open(name string) (Library, error) { return open(name, purego.RTLD_LAZY|purego.RTLD_LOCAL) }

// OpenGlobal is Open for a library whose own plug-ins must see its symbols.
func OpenGlobal(name string) (Library, error) { return open(name, purego.RTLD_NOW|purego.RTLD_GLOBAL) }

func open(name string, mode int) (Library, error) {
	handle, err := purego.Dlopen(name, mode)
	return Library(handle), err
}

// Close unloads the library.
func (l Library) Close() error { return purego.Dlclose(uintptr(l)) }

// Function returns the address of a function, or of any other name that the library exports.
func (l Library) Function(name string) (uintptr, error) { return purego.Dlsym(uintptr(l), name) }

// Call calls a function whose arguments are integers or pointers.
//
//go:uintptrescapes
func Call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
