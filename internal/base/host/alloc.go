// Package host reports what the machine lets this process use (cores, memory and disk)
// and allocates memory outside the Go heap.
package host

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// Block is memory that the garbage collector neither scans, counts nor frees, so it must
// hold no Go pointers. Its pages become resident when they are first touched.
type Block struct {
	data    []byte
	mapping mmap.MMap // what the system handed out; it contains data
}

const hugePageSize = 2 << 20

// Alloc returns size zeroed bytes that start on a page boundary. A block of 2 MiB or more
// starts on a huge page boundary, and on Linux asks for huge pages. Size 0 is legal.
func Alloc(size int) (*Block, error) {
	if size < 0 || size > math.MaxInt-hugePageSize {
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	}
	if size == 0 {
		return &Block{}, nil
	}
	slack := 0 // for alignment; it is never touched, so it costs address space alone
	if size >= hugePageSize {
		slack = hugePageSize
	}
	mapping, err := mmap.MapRegion(nil, size+slack, anonymousAccess, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot allocate %d bytes: %w", size, err)
	}
	data := mapping
	if slack > 0 {
		data = mapping[-uintptr(unsafe.Pointer(&mapping[0]))%hugePageSize:]
		adviseHugePages(data[:size])
	}
	return &Block{data: data[:size:size], mapping: mapping}, nil
}

// Bytes returns the block's memory, which must not be used after Free.
func (b *Block) Bytes() []byte { return b.data }

// Free returns the memory to the system. Calling it again does nothing.
func (b *Block) Free() error {
	mapping := b.mapping
	*b = Block{}
	if mapping == nil {
		return nil
	}
	size := len(mapping)
	if err := mapping.Unmap(); err != nil {
		return fmt.Errorf("cannot free %d bytes: %w", size, err)
	}
	return nil
}
