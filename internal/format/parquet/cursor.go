package parquet

import "encoding/binary"

// A cursor reads bytes from the front, and fails past the end.
type cursor struct{ rest []byte }

func (c *cursor) take(n uint64) (taken []byte) {
	expect(n <= uint64(len(c.rest)))
	taken, c.rest = c.rest[:n], c.rest[n:]
	return taken
}

// sized reads some bytes that follow their length.
func (c *cursor) sized() []byte { return c.take(c.fixed(4)) }

// fixed reads a little-endian number of n bytes.
func (c *cursor) fixed(n uint64) uint64 { return littleEndian(c.take(n)) }

func (c *cursor) uvarint() uint64 {
	v, n := binary.Uvarint(c.rest)
	expect(n > 0)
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
