package host

import "golang.org/x/sys/unix"

func adviseHugePages([]byte) {}

func cpuQuota() (int, bool) { return 0, false }

// macOS compresses and swaps other processes on demand, so the bound is the installed
// memory less what this process holds.
func availableMemory() (Memory, bool) {
	installed, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return Memory{}, false
	}
	resident, _ := residentMemory()
	return Memory{max(int64(installed)-resident.Current, 0), SystemLimit}, true
}

// The current size takes a Mach call, and so cgo; the peak stands in for it.
func residentMemory() (Resident, bool) {
	var usage unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
		return Resident{}, false
	}
	return Resident{Current: usage.Maxrss, Peak: usage.Maxrss}, true
}
