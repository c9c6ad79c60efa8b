package host

import (
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePageSize = 2 << 20

// mapMemory returns a mapping in which size bytes begin at start.
func mapMemory(size int) (mapping []byte, start int, err error) {
	if size < hugePageSize {
		mapping, err = mapAnonymous(size)
		return mapping, 0, err
	}
	if size > math.MaxInt-hugePageSize {
		return nil, 0, unix.ENOMEM
	}
	// The slack for alignment is never touched, so it costs address space alone.
	mapping, err = mapAnonymous(size + hugePageSize)
	if err != nil {
		return nil, 0, err
	}
	start = int(-uintptr(unsafe.Pointer(&mapping[0])) % hugePageSize)
	// Only advice: a kernel without transparent huge pages refuses it.
	_ = unix.Madvise(mapping[start:start+size], unix.MADV_HUGEPAGE)
	return mapping, start, nil
}

func cpuQuota() (int, bool) { return procFS{os.DirFS("/")}.cpuQuota() }

func availableMemory() (Memory, bool) { return procFS{os.DirFS("/")}.availableMemory() }

func residentMemory() (Resident, bool) {
	resident, ok := procFS{os.DirFS("/")}.residentMemory()
	// Some sandboxed kernels leave the peak out of /proc.
	var usage unix.Rusage
	if resident.Peak == 0 && unix.Getrusage(unix.RUSAGE_SELF, &usage) == nil {
		resident.Peak = usage.Maxrss << 10
	}
	resident.Peak = max(resident.Peak, resident.Current)
	return resident, ok
}
