package host

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"unsafe"
)

func TestAlloc(t *testing.T) {
	for _, size := range []int{0, 1, 4097, 2 << 20, 5<<20 + 3} {
		block, err := Alloc(size)
		if err != nil {
			t.Fatal(err)
		}
		data := block.Bytes()
		if len(data) != size || cap(data) != size || slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
			t.Errorf("asked for %d zeros, got length %d and capacity %d", size, len(data), cap(data))
		}
		alignment := uintptr(os.Getpagesize())
		if runtime.GOOS == "linux" && size >= 2<<20 {
			alignment = 2 << 20
		}
		if address := unsafe.Pointer(unsafe.SliceData(data)); uintptr(address)%alignment != 0 {
			t.Errorf("%d bytes start at %p", size, address)
		}
		clear(data) // faults unless all of it is writable
		for range 2 {
			if err := block.Free(); err != nil || block.Bytes() != nil {
				t.Errorf("Free gave %v and left %d bytes", err, len(block.Bytes()))
			}
		}
	}
	for _, size := range []int{-1, 1 << 62, math.MaxInt} {
		if _, err := Alloc(size); err == nil {
			t.Errorf("allocated %d bytes", size)
		}
	}
}

func TestThisMachine(t *testing.T) {
	if cores := Cores(); cores < 1 || cores > runtime.NumCPU() {
		t.Errorf("%d cores of %d", cores, runtime.NumCPU())
	}
	if memory, ok := AvailableMemory(); !ok || memory.Bytes <= 0 || memory.Limit == "" {
		t.Errorf("available memory is %+v, %v", memory, ok)
	}
	if resident, ok := ResidentMemory(); !ok || resident.Current < 1<<20 || resident.Peak < resident.Current {
		t.Errorf("resident memory is %+v, %v", resident, ok)
	}
	if free, err := FreeDisk(filepath.Join(t.TempDir(), "not", "yet")); err != nil || free <= 0 {
		t.Errorf("free disk is %d, %v", free, err)
	}
}

func TestCacheDir(t *testing.T) {
	for want, env := range map[string]map[string]string{
		"":                     {},
		"/h/.cache/shoal/data": {"HOME": "/h"},
		"/x/shoal/data":        {"HOME": "/h", "XDG_CACHE_HOME": "/x"},
	} {
		if got := CacheDir(func(key string) string { return env[key] }, "data"); filepath.ToSlash(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
