//go:build !(linux && (amd64 || arm64))

package dl

import "errors"

// Supported says whether this build can load a library.
const Supported = false

// Open fails.
func Open(string) (Library, error) { return 0, errors.ErrUnsupported }

// Function fails.
func (Library) Function(string) (uintptr, error) { return 0, errors.ErrUnsupported }

// Call is never reached, since nothing can be loaded.
func Call(uintptr, ...uintptr) uintptr { return 0 }
