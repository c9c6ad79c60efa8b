package parquet

import (
	"encoding/binary"
	"fmt"

	"github.com/parquet-go/parquet-go/format"
)

// A decoder takes values from a page, and returns each in the plain encoding, without a length and with a byte for a
// boolean. A value is valid until the next call. At any fault it fails the page.
type decoder interface{ next(page *cursor) []byte }

func newDecoder(encoding format.Encoding, e *format.SchemaElement, d *dictionary) (decoder, error) {
	width := plainWidth(e)
	switch {
	case encoding == format.Plain && e.Type.V == format.Boolean:
		return &plainBits{}, nil
	case encoding == format.Plain:
		return plain{width}, nil
	//nolint:staticcheck // Files of Parquet 1.0 have the deprecated name.
	case (encoding == format.PlainDictionary || encoding == format.RLEDictionary) && d != nil:
		return &indexed{dictionary: d}, nil
	case encoding == format.RLE && e.Type.V == format.Boolean:
		return &runsOfBits{}, nil
	case encoding == format.DeltaBinaryPacked && (width == 4 || width == 8):
		return &deltaNumbers{width: width}, nil
	case encoding == format.DeltaLengthByteArray:
		return &deltaLengths{}, nil
	case encoding == format.DeltaByteArray:
		return &deltaStrings{}, nil
	case encoding == format.ByteStreamSplit && width > 0:
		return &splitBytes{width: width}, nil
	}
	return nil, fmt.Errorf("encoding %v is not supported here; write the file again with the default encodings", encoding)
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

type plain struct{ width uint64 }

func (p plain) next(page *cursor) []byte {
	if p.width == 0 {
		return page.take(page.fixed(4))
	}
	return page.take(p.width)
}

type plainBits struct {
	byte, taken uint64
	value       [1]byte
}

func (p *plainBits) next(page *cursor) []byte {
	if p.taken%8 == 0 {
		p.byte = page.fixed(1)
	}
	p.value[0] = byte(p.byte >> (p.taken % 8) & 1)
	p.taken++
	return p.value[:]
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
	for h.left == 0 && !h.failed {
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

type runsOfBits struct {
	bits  *hybrid
	value [1]byte
}

func (r *runsOfBits) next(page *cursor) []byte {
	if r.bits == nil {
		r.bits = new(newLevels(page.take(page.fixed(4)), 1))
	}
	r.value[0] = byte(r.bits.next())
	if r.bits.failed {
		page.fail()
	}
	return r.value[:]
}

// A dictionary lists a column's distinct values.
type dictionary struct {
	plain
	page   []byte
	starts []uint32
}

func newDictionary(e *format.SchemaElement, page []byte, n int) (*dictionary, error) {
	d := &dictionary{plain: plain{plainWidth(e)}, page: page}
	for c := (cursor{rest: page}); len(d.starts) < n; {
		d.starts = append(d.starts, uint32(len(page)-len(c.rest)))
		d.next(&c)
		if c.failed {
			return nil, errDamaged
		}
	}
	return d, nil
}

type indexed struct {
	dictionary *dictionary
	indices    *hybrid
}

func (x *indexed) next(page *cursor) []byte {
	if x.indices == nil {
		width := page.fixed(1)
		x.indices = &hybrid{cursor: *page, width: width}
	}
	d, i := x.dictionary, x.indices.next()
	if x.indices.failed || x.indices.width > 32 || i >= uint64(len(d.starts)) {
		page.fail()
		return nil
	}
	return d.next(&cursor{rest: d.page[d.starts[i]:]})
}

// splitBytes has all the values' first bytes, then all their second bytes, and so on.
type splitBytes struct {
	width, taken uint64
	value        []byte
}

func (s *splitBytes) next(page *cursor) []byte {
	n := uint64(len(page.rest)) / s.width
	if s.taken >= n {
		page.fail()
		return nil
	}
	s.value = s.value[:0]
	for i := range s.width {
		s.value = append(s.value, page.rest[i*n+s.taken])
	}
	s.taken++
	return s.value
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
	if miniblocks == 0 || per == 0 || per%8 != 0 || perBlock >= 1<<32 {
		page.fail()
	}
	d := deltas{cursor: *page, miniblocks: miniblocks, perMiniblock: per, left: n, value: first, taken: per}
	end := d
	for left := max(n, 1) - 1; left > 0 && !end.failed; left -= min(left, per) {
		end.nextMiniblock()
	}
	*page = end.cursor
	return &d
}

func (d *deltas) nextMiniblock() {
	if len(d.widths) == 0 {
		d.least, d.widths = d.varint(), d.take(d.miniblocks)
	}
	if d.failed || d.widths[0] > 64 {
		d.fail()
		return
	}
	d.width, d.widths, d.taken = uint64(d.widths[0]), d.widths[1:], 0
	d.packed = d.take(d.perMiniblock / 8 * d.width)
}

func (d *deltas) next(page *cursor) uint64 {
	if d.left == 0 || page.failed {
		page.fail()
		return 0
	}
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

type deltaNumbers struct {
	numbers *deltas
	width   uint64
	value   [8]byte
}

func (d *deltaNumbers) next(page *cursor) []byte {
	if d.numbers == nil {
		d.numbers = takeDeltas(page)
	}
	binary.LittleEndian.PutUint64(d.value[:], d.numbers.next(page))
	return d.value[:d.width]
}

// deltaLengths has all the values' lengths, and then their bytes.
type deltaLengths struct{ lengths *deltas }

func (d *deltaLengths) next(page *cursor) []byte {
	if d.lengths == nil {
		d.lengths = takeDeltas(page)
	}
	return page.take(uint64(uint32(d.lengths.next(page))))
}

// deltaStrings has how much of each value is as in the one before, and then the rest of each.
type deltaStrings struct {
	shared   *deltas
	suffixes deltaLengths
	value    []byte
}

func (d *deltaStrings) next(page *cursor) []byte {
	if d.shared == nil {
		d.shared = takeDeltas(page)
	}
	n := uint64(uint32(d.shared.next(page)))
	if n > uint64(len(d.value)) {
		page.fail()
		return nil
	}
	d.value = append(d.value[:n], d.suffixes.next(page)...)
	return d.value
}
