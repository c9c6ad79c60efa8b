// Package gpu asks the drivers of GPUs what they have, and loads the libraries that XLA's plugins need.
package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/shoal/shoal/internal/base/dl"
)

// A Card is the memory of a GPU, in bytes.
type Card struct{ Total, Free int64 }

// A driver keeps the first failure of a series of calls, and makes none after it.
type driver struct {
	library dl.Library
	err     error
}

func openDriver(name string) *driver {
	library, err := dl.Open(name)
	return &driver{library, err}
}

// A status is a result other than success. CUDA and HIP number these alike.
type status struct {
	function string
	code     int32
}

var statusMeanings = map[int32]string{
	2:   "another program holds all of a GPU's memory; stop it, or choose other GPUs",
	34:  "the library is the toolkit's stub, and not the driver; take its folder out of LD_LIBRARY_PATH",
	46:  "a GPU is reserved by another program; stop it, or choose other GPUs",
	100: "the driver finds no GPU; check that none is hidden by a variable such as CUDA_VISIBLE_DEVICES or by a container",
	802: "the GPUs' interconnect is not ready; start nvidia-fabricmanager",
	803: "the driver's library and its kernel module differ in version; restart the machine",
}

func (s status) Error() string {
	meaning, known := statusMeanings[s.code]
	if !known {
		meaning = "the driver fails; check that its own tool, nvidia-smi or amd-smi, works"
	}
	return fmt.Sprintf("%s (%s gives %d)", meaning, s.function, s.code)
}

//go:uintptrescapes
func (d *driver) call(name string, args ...uintptr) {
	if d.err != nil {
		return
	}
	var function uintptr
	function, d.err = d.library.Function(name)
	if d.err != nil {
		return
	}
	if code := int32(dl.Call(function, args...)); code != 0 {
		d.err = status{name, code}
	}
}

// cards calls describe for each of the first GPUs, or for all if most is 0. A driver's choice of GPU is a thread's.
func (d *driver) cards(countFunction string, most int, describe func(index uintptr, c *Card)) ([]Card, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var count int32
	d.call(countFunction, uintptr(unsafe.Pointer(&count)))
	if most == 0 || most > int(count) {
		most = int(count)
	}
	cards := make([]Card, most)
	for i := range cards {
		describe(uintptr(i), &cards[i])
	}
	if d.err == nil && count == 0 {
		const noDevice = 100
		d.err = status{countFunction, noDevice}
	}
	return cards, d.err
}

const cudaDriver, hipRuntime = "libcuda.so.1", "libamdhip64.so.7"

// CUDAVersion returns the latest version of CUDA that NVIDIA's driver runs, such as 12080 for 12.8.
func CUDAVersion() (int, error) {
	var version int32
	d := openDriver(cudaDriver)
	d.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version)))
	return int(version), d.err
}

// IsMissing reports whether an error of CUDAVersion says that there is no driver at all.
func IsMissing(err error) bool {
	_, answered := errors.AsType[status](err)
	return err != nil && !answered
}

// CUDACards returns NVIDIA's first GPUs, or all if most is 0. Each keeps the context that XLA goes on to use, whose memory
// is therefore not counted as free.
func CUDACards(most int) ([]Card, error) {
	d := openDriver(cudaDriver)
	d.call("cuInit", 0)
	return d.cards("cuDeviceGetCount", most, func(index uintptr, c *Card) {
		var device int32
		var context uintptr
		d.call("cuDeviceGet", uintptr(unsafe.Pointer(&device)), index)
		d.call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&context)), uintptr(device))
		d.call("cuCtxPushCurrent_v2", context)
		d.call("cuMemGetInfo_v2", uintptr(unsafe.Pointer(&c.Free)), uintptr(unsafe.Pointer(&c.Total)))
		d.call("cuCtxPopCurrent_v2", uintptr(unsafe.Pointer(&context)))
	})
}

// ROCmCards is CUDACards for AMD's GPUs. The plugin must have been loaded, since it knows where ROCm is.
func ROCmCards(most int) ([]Card, error) {
	d := openDriver(hipRuntime)
	return d.cards("hipGetDeviceCount", most, func(index uintptr, c *Card) {
		d.call("hipSetDevice", index)
		d.call("hipMemGetInfo", uintptr(unsafe.Pointer(&c.Free)), uintptr(unsafe.Pointer(&c.Total)))
	})
}
