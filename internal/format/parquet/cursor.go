package parquet

import "encoding/binary"

// A cursor reads bytes from the front. Past the end it marks itself as failed and returns zeros or nothing.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) take(n uint64) (taken []byte) {
	if n > uint64(len(c.rest)) {
		c.fail()
		return nil
	}
	taken, c.rest = c.rest[:n], c.rest[n:]
	return taken
}

func (c *cursor) fail() { c.rest, c.failed = nil, true }

// fixed reads a little-endian number of n bytes.
func (c *cursor) fixed(n uint64) uint64 { return littleEndian(c.take(n)) }

func (c *cursor) uvarint() uint64 {
	v, n := binary.Uvarint(c.rest)
	if n <= 0 {
		c.fail()
		return 0
	}
	c.rest = c.rest[n:]
	return v
}

// varint reads a zigzag number, and returns it in two's complement.
func (c *cursor) varint() uint64 {
	v := c.uvarint()
	return v>>1 ^ -(v & 1)
}

func littleEndian(b []byte) uint64 {
	var padded [8]byte
	copy(padded[:], b)
	return binary.LittleEndian.Uint64(padded[:])
}

// unpack returns number i of those that are packed into b at width bits each, lowest bit first.
func unpack(b []byte, i, width uint64) uint64 {
	bit := i * width
	b = b[min(bit/8, uint64(len(b))):]
	v := littleEndian(b) >> (bit % 8)
	if len(b) > 8 {
		v |= uint64(b[8]) << (64 - bit%8)
	}
	return v & (1<<width - 1)
}
