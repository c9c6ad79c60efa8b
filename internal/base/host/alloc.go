// Package host reports what the machine lets this process use (cores, memory and disk)
// and allocates memory outside the Go heap.
package host

import "fmt"

// Block is memory that the garbage collector neither scans, counts nor frees, so it must
// hold no Go pointers. Its pages become resident when they are first touched.
type Block struct {
	data    []byte
	mapping []byte // what the system handed out; it contains data
}

// Alloc returns size zeroed bytes that start on a page boundary. On Linux, a block of
// 2 MiB or more starts on a huge page boundary and asks for huge pages. Size 0 is legal.
func Alloc(size int) (*Block, error) {
	if size < 0 {
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	}
	if size == 0 {
		return &Block{}, nil
	}
	mapping, start, err := mapMemory(size)
	if err != nil {
		return nil, fmt.Errorf("cannot allocate %d bytes: %w", size, err)
	}
	return &Block{data: mapping[start : start+size : start+size], mapping: mapping}, nil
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
	if err := unmapMemory(mapping); err != nil {
		return fmt.Errorf("cannot free %d bytes: %w", len(mapping), err)
	}
	return nil
}
