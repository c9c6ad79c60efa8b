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
	clientAddressableDevices      function = 16
	clientCompile                 function = 20
	clientBufferFromHostBuffer    function = 22
	descriptionAttributes         function = 25
	descriptionKind               function = 26
	deviceGetDescription          function = 29
	deviceMemoryStats             function = 34
	executableDestroy             function = 40
	loadedExecutableDestroy       function = 50
	loadedExecutableGetExecutable function = 51
	loadedExecutableExecute       function = 55
	bufferDestroy                 function = 58
	bufferToHostBuffer            function = 70
	executableGetMemoryStats      function = 96
)

// A record is a struct of the interface: its size, an extension, and its fields. It is longer than any, and says so,
// which a plugin takes for a later version's. So one that has gained fields finds them zero.
type record struct {
	size, _ uintptr
	fields  [46]uintptr
}

func newRecord(fields ...uintptr) *record {
	r := &record{size: unsafe.Sizeof(record{})}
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

// foreign returns an array in the plugin's memory.
func foreign[T any](address, length uintptr) []T {
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), length)
}

func text(address, length uintptr) string { return string(foreign[byte](address, length)) }

// A Plugin is a loaded library. It stays for the life of the process.
type Plugin struct{ functions []uintptr }

// Load loads and initialises a plugin. It must be called only once for each.
func Load(path string) (*Plugin, error) {
	getAPI, err := lookUp(path, "GetPjrtApi")
	if err != nil {
		return nil, err
	}
	const versionAt, functionsAt = 4, 5
	api := invoke(getAPI, nil)
	words := foreign[uintptr](api, foreign[uintptr](api, 1)[0]/unsafe.Sizeof(api))
	if len(words) <= functionsAt+int(executableGetMemoryStats) || uint32(words[versionAt]) != 0 {
		return nil, fmt.Errorf("%s has a version of PJRT that shoal does not know; install a current plugin", path)
	}
	p := &Plugin{words[functionsAt:]}
	_, err = p.call(pluginInitialize)
	return p, err
}

// call returns the fields as the function left them.
func (p *Plugin) call(f function, fields ...uintptr) ([]uintptr, error) {
	r := newRecord(fields...)
	failure := invoke(p.functions[f], unsafe.Pointer(r))
	if failure == 0 {
		return r.fields[:], nil
	}
	message := newRecord(failure)
	invoke(p.functions[errorMessage], unsafe.Pointer(message))
	const longest = 2000 // it may quote a whole program
	err := errors.New(strings.TrimSpace(text(message.fields[1], min(message.fields[2], longest))))
	invoke(p.functions[errorDestroy], unsafe.Pointer(newRecord(failure)))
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

// CUDAVersion returns the latest version of CUDA that NVIDIA's driver runs, such as 12080 for 12.8.
func CUDAVersion() (int, error) {
	getVersion, err := lookUp("libcuda.so.1", "cuDriverGetVersion")
	if err != nil {
		return 0, err
	}
	version := new(int32)
	if status := int32(invoke(getVersion, unsafe.Pointer(version))); status != 0 {
		return 0, fmt.Errorf("libcuda.so.1 fails with the code %d", status)
	}
	return int(*version), nil
}
