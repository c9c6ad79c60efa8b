//go:build !(linux && (amd64 || arm64))

package pjrt

import (
	"errors"
	"unsafe"
)

// Supported says whether this build can load a plugin.
const Supported = false

func lookUp(_, _ string) (uintptr, error) { return 0, errors.ErrUnsupported }

// Nothing can be loaded, so nothing reaches this.
func invoke(uintptr, unsafe.Pointer) uintptr { return 0 }
