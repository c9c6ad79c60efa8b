// Package pjrt drives an XLA plugin through PJRT's C interface, without cgo.
package pjrt

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"unsafe"

	"github.com/shoal/shoal/internal/base/dl"
)

// A Plugin is a loaded library. It stays for the life of the process.
type Plugin struct {
	// Version is that of the interface: 115 for PJRT 0.115.
	Version   int
	functions []uintptr
}

// ErrTooOld is the error of a plugin that lacks part of the interface.
var ErrTooOld = errors.New("the plugin is too old")

// Load loads and initialises a plugin, which must have that Version or a later one. It must succeed only once for each.
func Load(path string, leastVersion int) (*Plugin, error) {
	library, err := dl.Open(path)
	if err != nil {
		return nil, err
	}
	getAPI, err := library.Function("GetPjrtApi")
	if err != nil {
		return nil, err
	}
	api := dl.Call(getAPI)
	head := dl.Slice[apiHead](api, 1)[0]
	const headSize, wordSize = unsafe.Sizeof(head), unsafe.Sizeof(api)
	switch {
	case head.size <= headSize+uintptr(executableGetMemoryStats)*wordSize:
		return nil, ErrTooOld
	case head.major != 0:
		return nil, fmt.Errorf("it has PJRT %d.%d, which is later than shoal knows", head.major, head.minor)
	case int(head.minor) < leastVersion:
		return nil, fmt.Errorf("%w: it has PJRT 0.%d, and shoal needs 0.%d", ErrTooOld, head.minor, leastVersion)
	}
	p := &Plugin{Version: int(head.minor), functions: dl.Slice[uintptr](api+headSize, (head.size-headSize)/wordSize)}
	_, err = invoke(p, pluginInitialize, struct{}{})
	return p, err
}

// A record is a struct of the interface. It is longer than any, and says so, which a plugin takes for a later version's.
// So one that has gained fields finds them zero.
type record[T any] struct {
	header
	fields T
	_      [recordSize]byte
}

const recordSize = 384

func newRecord[T any](fields T) record[T] {
	return record[T]{header: header{size: recordSize}, fields: fields}
}

// invoke returns the arguments as the function left them.
func invoke[Args any](p *Plugin, f function, args Args) (Args, error) {
	r := newRecord(args)
	failure := dl.Call(p.functions[f], uintptr(unsafe.Pointer(&r)))
	if failure == 0 {
		return r.fields, nil
	}
	defer p.destroy(errorDestroy, failure)
	message := newRecord(listArgs{handle: failure})
	dl.Call(p.functions[errorMessage], uintptr(unsafe.Pointer(&message)))
	const longest = 2000 // it may quote a whole program
	text := message.fields.result.text()
	err := errors.New(strings.TrimSpace(text[:min(len(text), longest)]))
	if match := unknownFlag.FindStringSubmatch(text); match != nil {
		err = UnknownFlagError{err, match[1]}
	}
	return args, err
}

// An UnknownFlagError says that the plugin lacks one of a program's flags. PJRT gives the name only in its message.
type UnknownFlagError struct {
	error
	Name string
}

var unknownFlag = regexp.MustCompile(`No such compile option: '(\w+)'`)

// destroy frees an object, if there is one. That can fail only for a record that is too short.
func (p *Plugin) destroy(f function, handle uintptr) {
	if handle != 0 {
		r := newRecord(handleArgs{handle})
		dl.Call(p.functions[f], uintptr(unsafe.Pointer(&r)))
	}
}

// await waits for an event, if there is one, and frees it.
func (p *Plugin) await(event uintptr) error {
	if event == 0 {
		return nil
	}
	defer p.destroy(eventDestroy, event)
	_, err := invoke(p, eventAwait, handleArgs{event})
	return err
}

// A series of calls keeps its first failure, and makes no call after it. Until Unpin, it also keeps in place all of Go's
// memory whose address the plugin has been given.
type series struct {
	*Plugin
	runtime.Pinner
	err error
}

// call returns the arguments as the function left them, or unchanged after a failure.
func call[Args any](s *series, f function, args Args) Args {
	if s.err == nil {
		args, s.err = invoke(s.Plugin, f, args)
	}
	return args
}

func pin[T any](s *series, values []T) list {
	length := uintptr(len(values))
	if length == 0 {
		values = make([]T, 1) // some functions refuse a null pointer even for no values
	}
	s.Pin(&values[0])
	return list{uintptr(unsafe.Pointer(&values[0])), length}
}

func pinRecord[T any](s *series, fields T) uintptr {
	return pin(s, []record[T]{newRecord(fields)}).address
}

func (l list) text() string { return string(dl.Slice[byte](l.address, l.length)) }
