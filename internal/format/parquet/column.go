package parquet

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"
)

// A column reads one leaf of the schema through a row group.
type column struct {
	element   *format.SchemaElement
	most      levels
	holdsJSON bool

	more bool   // there is another value
	next levels // its place; only at the most definition level is there anything to take from values

	source                   *pageSource
	codec                    format.CompressionCodec
	offset                   int64 // of the next page
	inGroup, inPage          int64 // values after the next
	dictionary               *dictionary
	stored, plain            []byte // buffers, reused from one page to the next
	encoding                 format.Encoding
	page                     cursor  // over the values
	values                   decoder // nil before the page's first value, since a page of nulls may have nothing to read
	definitions, repetitions hybrid
}

func (c *column) begin(source *pageSource, chunk *format.ColumnMetaData) {
	c.source, c.codec, c.offset, c.inGroup, c.inPage = source, chunk.Codec, chunk.DataPageOffset, chunk.NumValues, 0
	if at := chunk.DictionaryPageOffset; at > 0 && (at < c.offset || c.offset == 0) {
		c.offset = at
	}
	c.dictionary, c.more = nil, true
	c.advance()
}

// value takes the next value.
func (c *column) value() []byte {
	expect(c.more)
	if c.values == nil {
		c.values = newDecoder(&c.page, c.encoding, c.element, c.dictionary)
	}
	return c.values()
}

// advance moves on to the next value's levels.
func (c *column) advance() {
	expect(c.more)
	c.more, c.next = c.inGroup > 0, (levels{})
	if !c.more {
		return
	}
	for c.inPage <= 0 {
		if err := c.readPage(); err != nil {
			fail(fmt.Errorf("column %q: %w", c.element.Name, err))
		}
	}
	c.inGroup--
	c.inPage--
	c.next = levels{c.definitions.next(), c.repetitions.next()}
	expect(c.next.definition <= c.most.definition && c.next.repetition <= c.most.repetition)
}

func (c *column) readPage() (err error) {
	defer catch(&err)
	header := c.source.read(&c.offset, &c.stored)
	switch size := int64(header.UncompressedPageSize); header.Type {
	case format.DictionaryPage:
		body := c.source.decompress(c.codec, c.stored, size, &c.plain)
		c.dictionary = newDictionary(c.element, body, header.DictionaryPageHeader.V.NumValues)
		c.stored, c.plain = nil, nil // The dictionary outlives the page.
	case format.DataPage: // Its levels are compressed along with the values.
		h := &header.DataPageHeader.V
		c.page = cursor{c.source.decompress(c.codec, c.stored, size, &c.plain)}
		c.repetitions = c.takeLevels(h.RepetitionLevelEncoding, c.most.repetition)
		c.definitions = c.takeLevels(h.DefinitionLevelEncoding, c.most.definition)
		c.encoding, c.inPage, c.values = h.Encoding, int64(h.NumValues), nil
	case format.DataPageV2: // Its levels are not compressed, and have their lengths in the header.
		h := &header.DataPageHeaderV2.V
		c.page = cursor{c.stored}
		c.repetitions = newLevels(c.page.take(uint64(h.RepetitionLevelsByteLength)), c.most.repetition)
		c.definitions = newLevels(c.page.take(uint64(h.DefinitionLevelsByteLength)), c.most.definition)
		if h.IsCompressed.V || !h.IsCompressed.Valid {
			size -= int64(len(c.stored) - len(c.page.rest))
			c.page.rest = c.source.decompress(c.codec, c.page.rest, size, &c.plain)
		}
		c.encoding, c.inPage, c.values = h.Encoding, int64(h.NumValues), nil
	}
	return nil
}

func (c *column) takeLevels(encoding format.Encoding, most uint64) hybrid {
	if most == 0 {
		return hybrid{}
	}
	if encoding != format.RLE {
		fail(errors.New("its levels have an encoding that Parquet has retired; write the file again"))
	}
	return newLevels(c.page.sized(), most)
}

func newLevels(encoded []byte, most uint64) hybrid {
	return hybrid{cursor: cursor{encoded}, width: uint64(bits.Len64(most))}
}
