package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// Cores returns how many threads can usefully run at once: the CPUs in the process's
// affinity mask, or its cgroup's quota rounded up if that is less. It is at least 1.
func Cores() int {
	if quota, ok := cpuQuota(); ok {
		return min(runtime.NumCPU(), quota)
	}
	return runtime.NumCPU()
}

// Affinity names the CPUs that the process may run on, such as "0-7,16". It is empty if the system does not say.
func Affinity() string {
	status, _ := os.ReadFile("/proc/self/status") // only Linux has it
	_, rest, _ := strings.Cut(string(status), "\nCpus_allowed_list:")
	list, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(list)
}

// Limit names a bound on memory, in words that fit into a message.
type Limit string

// The bounds on memory.
const (
	SystemLimit       Limit = "the system's available memory"
	CgroupLimit       Limit = "the cgroup (container) memory limit"
	AddressSpaceLimit Limit = "the address space limit (ulimit -v)"
)

// Memory is an amount that a process can still take, and the bound that sets it.
type Memory struct {
	Bytes int64
	Limit Limit
}

// AvailableMemory returns what this process can take, beyond what it holds, without
// swapping. File cache that the kernel can drop counts as available. If the system does
// not say, ok is false.
func AvailableMemory() (memory Memory, ok bool) { return availableMemory() }

// Resident is the physical memory that a process holds, in bytes.
type Resident struct {
	Current int64 // on macOS, the same as Peak
	Peak    int64
}

// ResidentMemory returns this process's resident size. If the system does not say, ok is false.
func ResidentMemory() (resident Resident, ok bool) { return residentMemory() }

// FreeDisk returns the bytes that this user can still write to the file system that
// holds the folder path, or that would hold it once created.
func FreeDisk(path string) (int64, error) {
	for folder := path; ; folder = filepath.Dir(folder) {
		free, err := freeDisk(folder)
		if err == nil {
			return free, nil
		}
		if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(folder) == folder {
			return 0, fmt.Errorf("cannot find the free space at %s: %w", path, err)
		}
	}
}

// CacheDir returns shoal/name in the user's cache folder, or "" if getenv knows of none.
func CacheDir(getenv func(key string) string, name string) string {
	if dir := getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "shoal", name)
	}
	if home := cmp.Or(getenv("HOME"), getenv("USERPROFILE")); home != "" {
		return filepath.Join(home, ".cache", "shoal", name)
	}
	return ""
}
