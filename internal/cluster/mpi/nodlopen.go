//go:build !((linux || darwin) && (amd64 || arm64))

package mpi

type object uintptr

const process = object(0)

func load(string) (object, error) { return 0, ErrUnsupported }

// Nothing can be loaded, so nothing reaches the functions below.

func (object) symbol(string) uintptr { return 0 }

func call(uintptr, ...uintptr) int32 { return -1 }

func saveSignals() (restore func()) { return func() {} }

func (object) unload() error { return ErrUnsupported }
