//go:build linux || darwin

package host

import (
	"golang.org/x/sys/unix"

	"github.com/edsrzf/mmap-go"
)

// anonymousAccess makes a mapping private, as the memory of a heap is.
const anonymousAccess = mmap.COPY

func freeDisk(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, err
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}
