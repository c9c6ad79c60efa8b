//go:build unix

package mapped

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapFile(file *os.File, size int) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
}

func unmap(bytes []byte) { _ = unix.Munmap(bytes) } // It fails only for what is not a map.

func release(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_DONTNEED) } // At worst, the pages stay.
