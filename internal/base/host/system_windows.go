package host

import (
	"unsafe"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/windows"
)

// anonymousAccess is not mmap.COPY, for which Windows would commit each page twice.
const anonymousAccess = mmap.RDWR

func adviseHugePages([]byte) {}

func cpuQuota() (int, bool) { return 0, false }

func availableMemory() (Memory, bool) {
	var status struct { // MEMORYSTATUSEX
		size, _              uint32
		_, availablePhysical uint64
		_                    [5]uint64
	}
	status.size = uint32(unsafe.Sizeof(status))
	ok, _, _ := kernel32("GlobalMemoryStatusEx").Call(uintptr(unsafe.Pointer(&status)))
	return Memory{int64(status.availablePhysical), SystemLimit}, ok != 0
}

func residentMemory() (Resident, bool) {
	var counters struct { // PROCESS_MEMORY_COUNTERS
		_, _                       uint32
		peakWorkingSet, workingSet uintptr
		_                          [6]uintptr
	}
	ok, _, _ := kernel32("K32GetProcessMemoryInfo").Call(
		uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&counters)), unsafe.Sizeof(counters))
	return Resident{Current: int64(counters.workingSet), Peak: int64(counters.peakWorkingSet)}, ok != 0
}

func freeDisk(path string) (int64, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	return int64(free), err
}

func kernel32(function string) *windows.LazyProc {
	return windows.NewLazySystemDLL("kernel32.dll").NewProc(function)
}
