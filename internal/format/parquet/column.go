package parquet

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"
)

// A column reads one leaf of the schema through a row group.
type column struct {
	element *format.SchemaElement
	most    levels

	more bool   // there is another value
	next levels // its place; only at the most definition level is there anything to take from values

	source                   *pageSource
	codec                    format.CompressionCodec
	offset                   int64 // of the next page
	inGroup, inPage          int64 // values after the next
	dictionary               *dictionary
	buffers                  pageBuffers
	page                     cursor // over the values
	values                   decoder
	definitions, repetitions hybrid
}

func (c *column) begin(source *pageSource, chunk *format.ColumnMetaData) error {
	c.source, c.codec, c.offset, c.inGroup, c.inPage = source, chunk.Codec, chunk.DataPageOffset, chunk.NumValues, 0
	if at := chunk.DictionaryPageOffset; at > 0 && (at < c.offset || c.offset == 0) {
		c.offset = at
	}
	c.dictionary, c.more = nil, true
	return c.advance()
}

// advance moves on to the next value's levels.
func (c *column) advance() error {
	if !c.more || c.page.failed {
		return errDamaged
	}
	c.more, c.next = c.inGroup > 0, (levels{})
	if !c.more {
		return nil
	}
	for c.inPage <= 0 {
		if err := c.readPage(); err != nil {
			return fmt.Errorf("column %q: %w", c.element.Name, err)
		}
	}
	c.inGroup--
	c.inPage--
	c.next = levels{c.definitions.next(), c.repetitions.next()}
	if c.definitions.failed || c.repetitions.failed ||
		c.next.definition > c.most.definition || c.next.repetition > c.most.repetition {
		return errDamaged
	}
	return nil
}

func (c *column) readPage() (err error) {
	header, body, err := c.source.read(&c.offset, &c.buffers)
	if err != nil {
		return err
	}
	switch size := int64(header.UncompressedPageSize); header.Type {
	case format.DictionaryPage:
		var own pageBuffers // The dictionary outlives the page.
		body, err = c.source.decompress(c.codec, body, size, &own)
		if err == nil {
			c.dictionary, err = newDictionary(c.element, body, int(header.DictionaryPageHeader.V.NumValues))
		}
		c.buffers.stored = nil
	case format.DataPage:
		err = c.beginPage(&header.DataPageHeader.V, body, size)
	case format.DataPageV2:
		err = c.beginPageV2(&header.DataPageHeaderV2.V, body, size)
	}
	return err
}

// beginPage starts on a page whose levels are compressed along with the values, each kind after its length.
func (c *column) beginPage(header *format.DataPageHeader, body []byte, size int64) error {
	body, err := c.source.decompress(c.codec, body, size, &c.buffers)
	if err != nil {
		return err
	}
	if c.most.repetition > 0 && header.RepetitionLevelEncoding != format.RLE ||
		c.most.definition > 0 && header.DefinitionLevelEncoding != format.RLE {
		return errors.New("its levels have an encoding that Parquet has retired; write the file again")
	}
	c.page = cursor{rest: body}
	takeLevels := func(most uint64) hybrid {
		if most == 0 {
			return hybrid{}
		}
		return newLevels(c.page.take(c.page.fixed(4)), most)
	}
	c.repetitions = takeLevels(c.most.repetition)
	c.definitions = takeLevels(c.most.definition)
	return c.beginValues(header.Encoding, header.NumValues)
}

// beginPageV2 starts on a page whose levels are not compressed, and have their lengths in the header.
func (c *column) beginPageV2(header *format.DataPageHeaderV2, body []byte, size int64) (err error) {
	c.page = cursor{rest: body}
	c.repetitions = newLevels(c.page.take(uint64(header.RepetitionLevelsByteLength)), c.most.repetition)
	c.definitions = newLevels(c.page.take(uint64(header.DefinitionLevelsByteLength)), c.most.definition)
	if header.IsCompressed.V || !header.IsCompressed.Valid {
		size -= int64(len(body) - len(c.page.rest))
		c.page.rest, err = c.source.decompress(c.codec, c.page.rest, size, &c.buffers)
		if err != nil {
			return err
		}
	}
	return c.beginValues(header.Encoding, header.NumValues)
}

func (c *column) beginValues(encoding format.Encoding, n int32) (err error) {
	if c.page.failed {
		return errDamaged
	}
	c.inPage = int64(n)
	c.values, err = newDecoder(encoding, c.element, c.dictionary)
	return err
}

func newLevels(encoded []byte, most uint64) hybrid {
	return hybrid{cursor: cursor{rest: encoded}, width: uint64(bits.Len64(most))}
}
