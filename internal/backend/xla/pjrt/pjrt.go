// Package pjrt drives an XLA plugin through PJRT's C interface, without cgo.
//
// Each function of that interface takes one struct, and all the fields that are used here are a word wide. So a struct
// is written as a list of words, in the order of pjrt_c_api.h.
package pjrt

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/shoal/shoal/internal/base/dl"
)

// A function is a place in a plugin's table of them.
type function int

const (
	errorDestroy                  function = 0
	errorMessage                  function = 1
	pluginInitialize              function = 3
	eventDestroy                  function = 5
	eventAwait                    function = 8
	clientCreate                  function = 10
	clientPlatformName            function = 12
	clientPlatformVersion         function = 14
	clientAddressableDevices      function = 16
	clientCompile                 function = 20
	clientBufferFromHostBuffer    function = 22
	descriptionAttributes         function = 25
	descriptionKind               function = 26
	deviceGetDescription          function = 29
	deviceMemoryStats             function = 34
	executableDestroy             function = 40
	executableSerialize           function = 49
	loadedExecutableDestroy       function = 50
	loadedExecutableGetExecutable function = 51
	loadedExecutableExecute       function = 55
	executableDeserializeAndLoad  function = 56
	bufferDestroy                 function = 58
	bufferToHostBuffer            function = 70
	topologyCreate                function = 82
	topologyDestroy               function = 83
	topologyCompile               function = 89
	executableGetMemoryStats      function = 96
)

// A record is a struct of the interface: its size, an extension, and its fields. It is longer than any, and says so,
// which a plugin takes for a later version's. So one that has gained fields finds them zero.
type record struct {
	size, _ uintptr
	fields  [46]uintptr
}

const recordSize = unsafe.Sizeof(record{})

func newRecord(fields ...uintptr) *record {
	r := &record{size: recordSize}
	copy(r.fields[:], fields)
	return r
}

// pins keeps Go's memory in place while a plugin has its address.
type pins struct{ runtime.Pinner }

func pin[T any](p *pins, values []T) uintptr {
	if len(values) == 0 {
		values = make([]T, 1) // some functions refuse a null pointer even for no values
	}
	p.Pin(&values[0])
	return uintptr(unsafe.Pointer(&values[0]))
}

func (p *pins) record(fields ...uintptr) uintptr { return pin(p, []record{*newRecord(fields...)}) }

func text(address, length uintptr) string { return string(dl.Slice[byte](address, length)) }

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
	const versionAt, functionsAt = 4, 5
	api := dl.Call(getAPI)
	words := dl.Slice[uintptr](api, dl.Slice[uintptr](api, 1)[0]/unsafe.Sizeof(api))
	if len(words) <= functionsAt+int(executableGetMemoryStats) {
		return nil, ErrTooOld
	}
	major, minor := uint32(words[versionAt]), int(uint64(words[versionAt])>>32)
	if major != 0 {
		return nil, fmt.Errorf("it has PJRT %d.%d, which is later than shoal knows", major, minor)
	}
	if minor < leastVersion {
		return nil, fmt.Errorf("%w: it has PJRT 0.%d, and shoal needs 0.%d", ErrTooOld, minor, leastVersion)
	}
	p := &Plugin{Version: minor, functions: words[functionsAt:]}
	_, err = p.call(pluginInitialize)
	return p, err
}

func (p *Plugin) invoke(f function, r *record) uintptr {
	return dl.Call(p.functions[f], uintptr(unsafe.Pointer(r)))
}

// call returns the fields as the function left them.
func (p *Plugin) call(f function, fields ...uintptr) ([]uintptr, error) {
	r := newRecord(fields...)
	failure := p.invoke(f, r)
	if failure == 0 {
		return r.fields[:], nil
	}
	message := newRecord(failure)
	p.invoke(errorMessage, message)
	const longest = 2000 // it may quote a whole program
	err := errors.New(strings.TrimSpace(text(message.fields[1], min(message.fields[2], longest))))
	p.invoke(errorDestroy, newRecord(failure))
	return r.fields[:], err
}

// await waits for an event, and frees it.
func (p *Plugin) await(event uintptr) error {
	if event == 0 {
		return nil
	}
	_, failure := p.call(eventAwait, event)
	_, err := p.call(eventDestroy, event)
	return errors.Join(failure, err)
}
