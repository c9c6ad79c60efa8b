// Package table reads a file of records as a stream of JSON objects, whatever its format and compression.
package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/parquet"
)

const (
	// maxRecordBytes bounds one record's text, and with it the memory that reading takes.
	maxRecordBytes = 64 << 20
	// sampleBytes is how much of the start of a text decides its layout.
	sampleBytes = 64 << 10
)

var errTooLarge = fmt.Errorf("the row is larger than the limit of %d MiB; split it", maxRecordBytes>>20)

// A Format is a way to lay out records in a file.
type Format string

// The formats. The zero value means that none is known.
const (
	JSON    Format = "json" // an array of objects, or one after another
	CSV     Format = "csv"
	TSV     Format = "tsv"
	Parquet Format = "parquet"
	Text    Format = "text" // each line that is not blank is a record with the column "text"
)

// FormatNamed returns the format that an extension or a ds_type stands for, if any.
func FormatNamed(name string) Format {
	name = strings.ToLower(name)
	switch name {
	case "json", "jsonl", "ndjson":
		return JSON
	case "text", "txt":
		return Text
	case "csv", "tsv", "parquet":
		return Format(name)
	}
	return ""
}

// FormatOf returns the format that a file's name announces, if any.
func FormatOf(name string) Format {
	return FormatNamed(strings.TrimPrefix(filepath.Ext(Uncompressed(name)), "."))
}

// Uncompressed returns a file's name without the extension that announces compression.
func Uncompressed(name string) string {
	switch extension := filepath.Ext(name); strings.ToLower(extension) {
	case ".gz", ".gzip", ".zst", ".zstd":
		return strings.TrimSuffix(name, extension)
	}
	return name
}

// A File is read in order, unless it is Parquet.
type File interface {
	io.Reader
	io.ReaderAt
}

// Options say what is known of a file.
type Options struct {
	Size    int64    // in bytes
	Format  Format   // JSON if unknown. Parquet and compression are known by the content, whatever this says.
	Columns []string // the header of a CSV or TSV file may be below titles if it has one of these
	Dialect
}

// A Reader streams records.
type Reader struct {
	// Unit is what the positions of records count: "line", or "row" in Parquet.
	Unit string
	// Next returns the next record, which is valid until the next call, and its position from 1. It ends with [io.EOF].
	Next func() (object []byte, position int, err error)
}

// NewReader looks at the start of a file and returns its reader.
func NewReader(file File, o Options) (*Reader, error) {
	raw := bufio.NewReader(file)
	if startsWith(raw, parquet.Magic) && (o.Format != Text || !isPrintable(raw)) {
		return newParquetReader(file, o.Size)
	}
	if o.Format == Parquet {
		return nil, errors.New("the file does not start as Parquet does, so it has some other format; " +
			"correct its extension or ds_type")
	}
	plain, err := decompress(raw)
	if err != nil {
		return nil, err
	}
	if name := foreignFormat(plain); name != "" {
		return nil, fmt.Errorf("the format is %s, which cannot be read; "+
			"save the rows as JSON, JSONL, CSV, TSV, Parquet or text", name)
	}
	text := textfile.NewReader(plain)
	switch o.Format {
	case CSV, TSV:
		return &Reader{"line", newCSVReader(text, o).next}, nil
	case Text:
		return &Reader{"line", newTextReader(text, o.Dialect).next}, nil
	}
	return &Reader{"line", newJSONReader(text, o.Dialect).next}, nil
}

func startsWith(r *bufio.Reader, magic string) bool {
	head, _ := r.Peek(len(magic)) // The next read meets any error again.
	return string(head) == magic
}

// isPrintable reports whether the first few bytes have no control character, as those of Parquet do.
func isPrintable(r *bufio.Reader) bool {
	head, _ := r.Peek(8)
	return !bytes.ContainsFunc(head, func(r rune) bool { return r < '\t' || r > '\r' && r < ' ' })
}

// foreignFormat names the format that r's first bytes announce, if it is one that cannot be read.
func foreignFormat(r *bufio.Reader) string {
	for _, f := range []struct{ magic, name string }{
		{"ARROW1\x00", "Arrow"}, {"\xff\xff\xff\xff", "Arrow"}, {"PK\x03\x04", "zip or Excel"},
		{"\xd0\xcf\x11\xe0", "Excel"}, {"\xfd7zXZ", "xz"}, {"BZh91AY", "bzip2"},
		{parquet.Magic + "\x15", "Parquet in a compressed file"}, {gzipMagic, "compressed twice"},
		{"version https://git-lfs", "a Git LFS pointer (git lfs pull fetches the data)"},
	} {
		if startsWith(r, f.magic) {
			return f.name
		}
	}
	if head, _ := r.Peek(263); bytes.HasSuffix(head, []byte("ustar\x00")) || bytes.HasSuffix(head, []byte("\x00ustar ")) {
		return "a tar archive"
	}
	return ""
}

func newParquetReader(file io.ReaderAt, size int64) (*Reader, error) {
	rows, err := parquet.NewReader(file, size, parquet.Limits{RowBytes: maxRecordBytes, PageBytes: mostExpanded(size)})
	if err != nil {
		return nil, err
	}
	// Dictionaries, runs and the columns' names make rows larger again than their pages.
	n, budget := 0, mostExpanded(10*size)
	return &Reader{Unit: "row", Next: func() ([]byte, int, error) {
		object, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return nil, 0, err
		}
		n++
		budget -= int64(len(object))
		if err == nil && budget < 0 {
			err = errBomb
		}
		if err != nil {
			return nil, 0, fmt.Errorf("row %d: %w", n, err)
		}
		return object, n, nil
	}}, nil
}
