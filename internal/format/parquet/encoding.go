package parquet

import (
	"encoding/binary"
	"fmt"

	"github.com/parquet-go/parquet-go/format"
)

// A decoder returns a page's next value in the plain encoding, without a length and with a byte for a boolean. The
// value is valid until the next call.
type decoder func() []byte

func newDecoder(page *cursor, encoding format.Encoding, e *format.SchemaElement, d *dictionary) decoder {
	switch width := plainWidth(e); {
	case encoding == format.Plain && e.Type.V == format.Boolean:
		bits := &hybrid{width: 1, packed: page.rest, left: 8 * uint64(len(page.rest))}
		return numbers(bits.next, 1)
	case encoding == format.Plain:
		return func() []byte { return takePlain(page, width) }
	//nolint:staticcheck // Files of Parquet 1.0 have the deprecated name.
	case (encoding == format.PlainDictionary || encoding == format.RLEDictionary) && d != nil:
		return d.decoder(page)
	case encoding == format.RLE && e.Type.V == format.Boolean:
		bits := newLevels(page.sized(), 1)
		return numbers(bits.next, 1)
	case encoding == format.DeltaBinaryPacked && (width == 4 || width == 8):
		return numbers(takeDeltas(page).next, width)
	case encoding == format.DeltaLengthByteArray:
		return deltaLengths(page)
	case encoding == format.DeltaByteArray:
		return deltaStrings(page)
	case encoding == format.ByteStreamSplit && width > 0:
		return splitBytes(page.rest, width)
	}
	fail(fmt.Errorf("column %q: encoding %v is not supported here; write the file again with the default encodings",
		e.Name, encoding))
	return nil
}

// plainWidth returns the bytes in a value, or 0 if each value has its own length.
func plainWidth(e *format.SchemaElement) uint64 {
	switch e.Type.V {
	case format.Int32, format.Float:
		return 4
	case format.Int64, format.Double:
		return 8
	case format.Int96:
		return 12
	case format.FixedLenByteArray:
		return uint64(e.TypeLength.V)
	}
	return 0
}

func takePlain(page *cursor, width uint64) []byte {
	if width == 0 {
		return page.sized()
	}
	return page.take(width)
}

// numbers returns the low bytes of each number in turn.
func numbers(next func() uint64, width uint64) decoder {
	var value [8]byte
	return func() []byte { return binary.LittleEndian.AppendUint64(value[:0], next())[:width] }
}

// A hybrid decodes numbers of a fixed width that come in runs, each one repeated number or several packed ones.
type hybrid struct {
	cursor
	width       uint64
	packed      []byte // nil in a repeating run
	value, left uint64 // in a packed run, value counts those taken
}

func (h *hybrid) next() uint64 {
	if h.width == 0 {
		return 0
	}
	for h.left == 0 {
		header := uint64(uint32(h.uvarint()))
		h.left, h.packed, h.value = header>>1, nil, 0
		if header&1 == 0 {
			h.value = h.fixed((h.width + 7) / 8)
			continue
		}
		h.packed = h.take(min(h.left*h.width, uint64(len(h.rest)))) // Some writers leave out the last run's padding.
		h.left = uint64(len(h.packed)) * 8 / h.width
	}
	h.left--
	if h.packed == nil {
		return h.value
	}
	h.value++
	return unpack(h.packed, h.value-1, h.width)
}

// A dictionary lists a column's distinct values.
type dictionary struct {
	page   []byte
	width  uint64
	starts []uint32
}

func newDictionary(e *format.SchemaElement, page []byte, n int32) *dictionary {
	d, c := &dictionary{page: page, width: plainWidth(e)}, cursor{page}
	for range n {
		d.starts = append(d.starts, uint32(len(page)-len(c.rest)))
		takePlain(&c, d.width)
	}
	return d
}

// decoder reads a page of indices into the dictionary.
func (d *dictionary) decoder(page *cursor) decoder {
	width := page.fixed(1)
	expect(width <= 32)
	indices := hybrid{cursor: *page, width: width}
	return func() []byte {
		i := indices.next()
		expect(i < uint64(len(d.starts)))
		return takePlain(&cursor{d.page[d.starts[i]:]}, d.width)
	}
}

// splitBytes reads all the values' first bytes, then all their second bytes, and so on.
func splitBytes(page []byte, width uint64) decoder {
	var value []byte
	n, taken := uint64(len(page))/width, uint64(0)
	return func() []byte {
		expect(taken < n)
		value = value[:0]
		for i := range width {
			value = append(value, page[i*n+taken])
		}
		taken++
		return value
	}
}

// deltas decodes numbers as the first and then blocks of differences. A block has the least of them and some
// miniblocks, each packing the excess over that least at a width of its own.
type deltas struct {
	cursor
	miniblocks, perMiniblock uint64
	left                     uint64
	begun                    bool
	value, least             uint64
	widths, packed           []byte // of the block's later miniblocks, and the current one
	width, taken             uint64
}

// takeDeltas returns a decoder of the numbers that page starts with, and moves page past them.
func takeDeltas(page *cursor) *deltas {
	perBlock, miniblocks, n, first := page.uvarint(), page.uvarint(), page.uvarint(), page.varint()
	per := perBlock / max(miniblocks, 1)
	expect(miniblocks > 0 && per > 0 && per%8 == 0 && perBlock < 1<<32)
	d := deltas{cursor: *page, miniblocks: miniblocks, perMiniblock: per, left: n, value: first, taken: per}
	end := d
	for left := max(n, 1) - 1; left > 0; left -= min(left, per) {
		end.nextMiniblock()
	}
	*page = end.cursor
	return &d
}

func (d *deltas) nextMiniblock() {
	if len(d.widths) == 0 {
		d.least, d.widths = d.varint(), d.take(d.miniblocks)
	}
	expect(d.widths[0] <= 64)
	d.width, d.widths, d.taken = uint64(d.widths[0]), d.widths[1:], 0
	d.packed = d.take(d.perMiniblock / 8 * d.width)
}

func (d *deltas) next() uint64 {
	expect(d.left > 0)
	d.left--
	if d.begun {
		if d.taken == d.perMiniblock {
			d.nextMiniblock()
		}
		d.value += d.least + unpack(d.packed, d.taken, d.width)
		d.taken++
	}
	d.begun = true
	return d.value
}

// deltaLengths reads all the values' lengths, and then their bytes.
func deltaLengths(page *cursor) decoder {
	lengths := takeDeltas(page)
	return func() []byte { return page.take(uint64(uint32(lengths.next()))) }
}

// deltaStrings reads how much of each value is as in the one before, and then the rest of each.
func deltaStrings(page *cursor) decoder {
	shared := takeDeltas(page)
	suffix := deltaLengths(page)
	var value []byte
	return func() []byte {
		n := uint64(uint32(shared.next()))
		expect(n <= uint64(len(value)))
		value = append(value[:n], suffix()...)
		return value
	}
}
