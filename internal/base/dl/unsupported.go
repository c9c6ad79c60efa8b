//go:build !((linux || darwin) && (amd64 || arm64))

package dl

import "errors"

// Supported says whether this build can load the libraries of GPUs.
const Supported = false

// Process has no symbols.
const Process = Library(0)

// Open fails.
func Open(string) (Library, error) { return 0, errors.ErrUnsupported }

// OpenGlobal fails.
func OpenGlobal(string) (Library, error) { return 0, errors.ErrUnsupported }

// Close fails.
func (Library) Close() error { return errors.ErrUnsupported }

// Function fails.
func (Library) Function(string) (uintptr, error) { return 0, errors.ErrUnsupported }

// Call is never reached, since nothing can be loaded.
func Call(uintptr, ...uintptr) uintptr { return 0 }
