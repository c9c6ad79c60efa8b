package mapped

import "github.com/edsrzf/mmap-go"

// release unlocks pages that are not locked, which reports an error and takes them out of the working set.
func release(bytes mmap.MMap) { _ = bytes.Unlock() }
