//go:build linux && (amd64 || arm64)

package dl

import "github.com/ebitengine/purego"

// Supported says whether this build can load a library.
const Supported = true

// Open loads a library. A name without a folder finds one that is already loaded, or else searches as the system does.
func Open(name string) (Library, error) {
	handle, err := purego.Dlopen(name, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	return Library(handle), err
}

// Function returns the address of a function.
func (l Library) Function(name string) (uintptr, error) { return purego.Dlsym(uintptr(l), name) }

// Call calls a function whose arguments are integers or pointers.
//
//go:uintptrescapes
func Call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
