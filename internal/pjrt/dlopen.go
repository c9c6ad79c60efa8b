//go:build linux && (amd64 || arm64)

package pjrt

import (
	"unsafe"

	"github.com/ebitengine/purego"
)

// Supported says whether this build can load a plugin.
const Supported = true

func lookUp(library, symbol string) (uintptr, error) {
	handle, err := purego.Dlopen(library, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return 0, err
	}
	return purego.Dlsym(handle, symbol)
}

func invoke(function uintptr, argument unsafe.Pointer) uintptr {
	result, _, _ := purego.SyscallN(function, uintptr(argument))
	return result
}
