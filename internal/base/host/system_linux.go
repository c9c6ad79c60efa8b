package host

import (
	"os"

	"golang.org/x/sys/unix"
)

// adviseHugePages gives only advice, which a kernel without transparent huge pages refuses.
func adviseHugePages(data []byte) { _ = unix.Madvise(data, unix.MADV_HUGEPAGE) }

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
