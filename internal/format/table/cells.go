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

	quoteAdvice = `a cell that starts with a quote must end with one, so put quotes around the whole cell, ` +
		`and write each quote within it as ""`
)

var (
	errUnclosed = errors.New("a quoted cell starts here and never ends; " + quoteAdvice)
	errStray    = errors.New("text or a space follows a quoted cell; " + quoteAdvice)
	errTooLong  = fmt.Errorf("%w, or close its quote", errTooLarge)
	errTooWide  = fmt.Errorf("the row has more than the limit of %d cells or %d separators; is this a table?",
		maxColumns, maxSeparators)
)

// A cellReader splits rows into cells. It feeds encoding/csv a line at a time, and so can bound and check each row.
type cellReader struct {
	csv        *csv.Reader
	lines      *lineReader
	noQuoting  bool
	line       int          // on which the last row starts
	unread     []byte       // what csv has yet to take of the last line
	row        bytes.Buffer // the lines of the row so far
	separators int          // in row
}

func newCellReader(lines *lineReader, separator rune, noQuoting bool) *cellReader {
	r := &cellReader{lines: lines, noQuoting: noQuoting}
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
		if r.line == 0 && len(line) > 0 {
			r.line = r.lines.number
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
	read := r.quoted
	if r.noQuoting {
		read = r.unquoted
	}
	for {
		cells, err := read()
		if err != nil {
			return nil, 0, err
		}
		isFence := len(cells) == 1 && cells[0] == "```" // That closes a table that was copied from Markdown.
		if len(trimBlank(cells)) > 0 && !isFence {
			return cells, r.line, nil
		}
	}
}

func (r *cellReader) quoted() ([]string, error) {
	start := r.csv.InputOffset()
	r.separators, r.line = 0, 0
	cells, err := r.csv.Read()
	if err != nil && !errors.Is(err, errTooLong) && !errors.Is(err, errTooWide) {
		return nil, err
	}
	text := strings.TrimLeft(string(r.row.Next(int(r.csv.InputOffset()-start))), "\n")
	if err := cmp.Or(err, r.check(text, cells)); err != nil {
		return nil, fmt.Errorf("line %d: %w", cmp.Or(r.line, r.lines.number), err)
	}
	return cells, nil
}

func (r *cellReader) unquoted() ([]string, error) {
	line, err := r.lines.next()
	if err != nil {
		return nil, err
	}
	r.line = r.lines.number
	cells := strings.SplitN(string(line), string(r.csv.Comma), maxColumns+1)
	if len(cells) > maxColumns {
		return nil, fmt.Errorf("line %d: %w", r.line, errTooWide)
	}
	if r.csv.TrimLeadingSpace {
		for i, cell := range cells {
			cells[i] = strings.TrimLeftFunc(cell, unicode.IsSpace)
		}
	}
	return cells, nil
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
