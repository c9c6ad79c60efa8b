// Package parquet reads the rows of a Parquet file as JSON objects.
//
// The metadata's types come from parquet-go, but the pages are decoded here, one value at a time: that library sizes
// its buffers by the counts in a file, so six damaged bytes can make it allocate gigabytes.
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

var errDamaged = errors.New("the Parquet data is damaged; write or download the file again")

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
func NewReader(file io.ReaderAt, size int64, limits Limits) (*Reader, error) {
	footer, err := readFooter(file, size)
	if err != nil {
		return nil, err
	}
	root, err := newSchema(footer.Schema)
	if err != nil {
		return nil, err
	}
	return &Reader{
		pages: pageSource{file: file, size: size, budget: limits.PageBytes},
		root:  root, groups: footer.RowGroups, row: rowWriter{limit: limits.RowBytes},
	}, nil
}

func readFooter(file io.ReaderAt, size int64) (*format.FileMetaData, error) {
	var tail [4 + len(Magic)]byte
	end := size - int64(len(tail))
	if _, err := file.ReadAt(tail[:], end); err != nil || string(tail[4:]) != Magic {
		return nil, errors.New("the file does not end as Parquet does; was it cut short or encrypted?")
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	if length > end {
		return nil, errDamaged
	}
	if length > maxFooterBytes {
		return nil, fmt.Errorf("the Parquet footer is over the limit of %d MiB; split the file", maxFooterBytes>>20)
	}
	text := make([]byte, length)
	if _, err := file.ReadAt(text, end-length); err != nil {
		return nil, err
	}
	var footer format.FileMetaData
	_, err := decodeThrift(text, &footer)
	return &footer, err
}

// Next returns the next row, which is valid until the next call. It ends with [io.EOF].
//
// Lists are arrays, and structs and maps with text keys are objects. A struct's null fields are left out, since all
// rows must have the fields of any. Bytes that are not text, and numbers that JSON lacks, are null.
func (r *Reader) Next() ([]byte, error) {
	for r.left == 0 {
		if err := r.nextGroup(); err != nil {
			return nil, err
		}
	}
	r.left--
	return r.row.write(r.root)
}

func (r *Reader) nextGroup() error {
	for _, c := range r.root.columns {
		if c.more {
			return errDamaged
		}
	}
	if len(r.groups) == 0 {
		return io.EOF
	}
	group := &r.groups[0]
	r.groups, r.left = r.groups[1:], group.NumRows
	if r.left < 0 || len(group.Columns) != len(r.root.columns) {
		return errDamaged
	}
	for i, c := range r.root.columns {
		if err := c.begin(&r.pages, &group.Columns[i].MetaData); err != nil {
			return err
		}
	}
	return nil
}
