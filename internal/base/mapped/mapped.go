// Package mapped reads files through memory maps whose resident part stays small, however large the file.
//
// Pages of a map count as a process's memory from the moment they are read. A [Region] therefore hands the system back
// those it read longest ago. They stay in the system's file cache, shared by all processes, and return on demand.
package mapped

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/edsrzf/mmap-go"
)

const (
	// windowBytes is the unit of account. It is the size of a huge page, so the neighbours that the system maps along
	// with a page lie in that page's window.
	windowBytes = 2 << 20
	maxWindows  = 16
)

// A Region is a read-only run of bytes. It is safe for concurrent use, and is unmapped once it is unreachable.
type Region struct {
	bytes   []byte
	isMap   bool
	cleanup runtime.Cleanup

	mu       sync.Mutex
	resident []int64 // the windows that have been read since they were last released, oldest first
}

// Of returns a region of ordinary memory.
func Of(bytes []byte) *Region { return &Region{bytes: bytes} }

// Open maps the file at path, which may be replaced or removed but must not be changed while the region is in use.
func Open(path string) (*Region, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // read only
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.Size() == 0:
		return Of(nil), nil
	case info.Size() > math.MaxInt:
		return nil, errors.New(path + " is too large to map")
	}
	bytes, err := mmap.MapRegion(file, int(info.Size()), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	r := &Region{bytes: bytes, isMap: true}
	r.cleanup = runtime.AddCleanup(r, unmap, bytes)
	return r, nil
}

func unmap(bytes mmap.MMap) { _ = bytes.Unmap() } // It fails only for what is not a map.

// Close unmaps the region now. It must not be in use.
func (r *Region) Close() {
	if r.isMap {
		r.cleanup.Stop()
		unmap(r.bytes)
	}
	r.bytes, r.isMap = nil, false
}

// Len returns the region's length.
func (r *Region) Len() int64 { return int64(len(r.bytes)) }

// Bytes returns the most memory that the region holds at once.
func (r *Region) Bytes() int64 {
	if r.isMap {
		return min(r.Len(), maxWindows*windowBytes)
	}
	return r.Len()
}

// Copy fills dst with the bytes from offset on, which must lie within the region.
func (r *Region) Copy(dst []byte, offset int64) {
	if r.Bytes() == r.Len() {
		copy(dst, r.bytes[offset:offset+int64(len(dst))])
		runtime.KeepAlive(r)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(dst) > 0 {
		window := offset / windowBytes
		r.admit(window)
		n := copy(dst, r.window(window)[offset%windowBytes:])
		if n == 0 {
			panic("mapped: read past the end")
		}
		dst, offset = dst[n:], offset+int64(n)
	}
}

func (r *Region) window(i int64) []byte {
	return r.bytes[i*windowBytes : min((i+1)*windowBytes, r.Len())]
}

// admit makes room for a window that is about to be read.
func (r *Region) admit(window int64) {
	if slices.Contains(r.resident, window) {
		return
	}
	if len(r.resident) == maxWindows {
		release(r.window(r.resident[0]))
		r.resident = slices.Delete(r.resident, 0, 1)
	}
	r.resident = append(r.resident, window)
}
