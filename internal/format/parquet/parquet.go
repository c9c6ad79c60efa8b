// Package parquet reads the rows of a Parquet file as JSON objects.
//
// The metadata's types come from parquet-go, but the pages are decoded here, one value at a time, because no check of
// the footer and the page headers can bound that library's memory. It expands each run and delta block to the count
// found inside the page, whatever the header says, so ten changed bytes in a file of 600 cost gigabytes. And it answers
// a damaged LZ4 page by doubling its buffer without end.
package parquet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/format"
)

// Magic starts and ends every Parquet file.
const Magic = "PAR1"

const maxFooterBytes = 64 << 20

// Limits bound the memory and work that a small file can cause.
type Limits struct {
	RowBytes  int   // of one row as JSON
	PageBytes int64 // of all pages together, decompressed
}

// A Reader streams a file's rows, holding one page of each column.
type Reader struct {
	pages  pageSource
	root   *node
	groups []format.RowGroup // those not yet begun
	left   int64             // rows in the current group
	row    rowWriter
}

// NewReader reads the footer of a file of the given size.
func NewReader(file io.ReaderAt, size int64, limits Limits) (_ *Reader, err error) {
	defer catch(&err)
	footer := readFooter(file, size)
	root := newSchema(footer.Schema)
	applyFeatures(root, footer.KeyValueMetadata)
	return &Reader{
		pages: pageSource{file: file, size: size, budget: limits.PageBytes},
		root:  root, groups: footer.RowGroups, row: rowWriter{limit: limits.RowBytes},
	}, nil
}

func readFooter(file io.ReaderAt, size int64) (footer format.FileMetaData) {
	var tail [4 + len(Magic)]byte
	end := size - int64(len(tail))
	if _, err := file.ReadAt(tail[:], end); err != nil || string(tail[4:]) != Magic {
		fail(errors.New("the file does not end as Parquet does; was it cut short or encrypted?"))
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	expect(length <= end)
	if length > maxFooterBytes {
		fail(fmt.Errorf("the Parquet footer is over the limit of %d MiB; split the file", maxFooterBytes>>20))
	}
	text := make([]byte, length)
	if _, err := file.ReadAt(text, end-length); err != nil {
		fail(err)
	}
	_, err := decodeThrift(text, &footer)
	expect(err == nil)
	return footer
}

// Next returns the next row, which is valid until the next call. It ends with [io.EOF].
//
// Lists are arrays, and structs and maps with text keys are objects. A struct's null fields are left out, since all
// rows must have the fields of any. Bytes that are not text, and numbers that JSON lacks, are null. A value of the
// JSON type is what it encodes.
func (r *Reader) Next() (row []byte, err error) {
	defer catch(&err)
	for r.left == 0 {
		for _, c := range r.root.columns {
			expect(!c.more)
		}
		if len(r.groups) == 0 {
			return nil, io.EOF
		}
		group := &r.groups[0]
		r.groups, r.left = r.groups[1:], group.NumRows
		expect(r.left >= 0 && len(group.Columns) == len(r.root.columns))
		for i, c := range r.root.columns {
			c.begin(&r.pages, &group.Columns[i].MetaData)
		}
	}
	r.left--
	return r.row.write(r.root), nil
}

var errDamaged = errors.New("the Parquet data is damaged; write or download the file again")

// A fault ends the reading of a file. Any byte may turn out to be damaged, so faults travel as panics within this
// package, as they do in encoding/gob, and none leaves it.
type fault struct{ error }

func fail(err error) { panic(fault{err}) }

// expect fails unless something holds that is true of every sound file.
func expect(ok bool) {
	if !ok {
		fail(errDamaged)
	}
}

// catch, when deferred, turns a fault into an error.
func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case fault:
		*err = cause.error
	default:
		panic(cause)
	}
}
