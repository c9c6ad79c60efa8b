package table

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const (
	maxColumns = 10_000
	// maxSeparators bounds a row before it is split, since encoding/csv takes 40 bytes for even an empty cell.
	maxSeparators = 1 << 22
)

var (
	errUnclosed = errors.New(`a quoted cell starts here and never ends; close it, and write a quote within it as ""`)
	errStray    = errors.New(`text or a space follows a quoted cell; quote the whole cell, and write a quote within it as ""`)
	errTooLong  = fmt.Errorf("%w, or close its quote", errTooLarge)
	errTooWide  = fmt.Errorf("the row has more than the limit of %d cells or %d separators; is this a table?",
		maxColumns, maxSeparators)
)

// A cellReader splits rows into cells. It feeds encoding/csv a line at a time, and so can bound and check each row.
type cellReader struct {
	csv        *csv.Reader
	lines      *lineReader
	unread     []byte       // what csv has yet to take of the last line
	row        bytes.Buffer // the lines of the row so far
	separators int          // in row
}

func newCellReader(lines *lineReader, separator rune) *cellReader {
	r := &cellReader{lines: lines}
	r.csv = csv.NewReader(r)
	r.csv.Comma, r.csv.FieldsPerRecord, r.csv.LazyQuotes, r.csv.ReuseRecord = separator, -1, true, true
	return r
}

func (r *cellReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		line, err := r.lines.next()
		r.separators += bytes.Count(line, []byte{byte(r.csv.Comma)})
		switch {
		case err != nil:
			return 0, err
		case r.row.Len()+len(line) > maxRecordBytes:
			return 0, errTooLong
		case r.separators > maxSeparators:
			return 0, errTooWide
		}
		r.unread = append(line, '\n')
		r.row.Write(r.unread)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// next returns the next row that is not blank, which is valid until the next call, and the line it starts on.
func (r *cellReader) next() ([]string, int, error) {
	for {
		start := r.csv.InputOffset()
		r.separators = 0
		cells, err := r.csv.Read()
		if err != nil && !errors.Is(err, errTooLong) && !errors.Is(err, errTooWide) {
			return nil, 0, err
		}
		line, _ := r.csv.FieldPos(0)
		text := strings.TrimLeft(string(r.row.Next(int(r.csv.InputOffset()-start))), "\n")
		if err := cmp.Or(err, r.check(text, cells)); err != nil {
			return nil, 0, fmt.Errorf("line %d: %w", line, err)
		}
		if len(trimBlank(cells)) > 0 && text != "```\n" { // That closes a table that was copied from Markdown.
			return cells, line, nil
		}
	}
}

// check compares cells with the text of their row. LazyQuotes is needed to read 5" nail, but it also lets a quoted cell
// that is not closed properly swallow the rows after it.
func (r *cellReader) check(text string, cells []string) error {
	if len(cells) > maxColumns {
		return errTooWide
	}
	for _, cell := range cells {
		if r.csv.TrimLeadingSpace {
			text = strings.TrimLeftFunc(text, unicode.IsSpace)
		}
		if strings.HasPrefix(text, `"`) {
			cell = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		}
		switch {
		case len(cell) == len(text)+1 && strings.HasPrefix(cell, text):
			return errUnclosed
		case !strings.HasPrefix(text, cell):
			return errStray
		}
		text = text[min(len(cell)+1, len(text)):]
	}
	return nil
}
