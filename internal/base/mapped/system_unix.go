//go:build unix

package mapped

import "golang.org/x/sys/unix"

func release(bytes []byte) { _ = unix.Madvise(bytes, unix.MADV_DONTNEED) } // At worst, the pages stay.
