package table

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A csvReader makes a record of each row below the header. Every value is text, or null if its cell is empty.
type csvReader struct {
	cells   *cellReader
	dialect Dialect
	guessed bool     // that quotes are text was told from a sample
	keys    [][]byte // each column's name in JSON, and a colon
	object  []byte
}

func newCSVReader(text io.Reader, o Options) *csvReader {
	lines, sample := newLineReader(text)
	l := sniff(sample, o)
	r := &csvReader{cells: newCellReader(lines, l.separator, l.noQuoting), dialect: o.Dialect}
	r.guessed = l.noQuoting && !o.NoQuoting
	r.dialect.HeaderRow = cmp.Or(o.HeaderRow, l.title+1)
	if o.HeaderRow == NoHeader && o.Names == nil {
		for i := range l.columns {
			r.dialect.Names = append(r.dialect.Names, strconv.Itoa(i))
		}
	}
	return r
}

func (r *csvReader) next() ([]byte, int, error) {
	if r.keys == nil {
		if err := r.readHeader(); err != nil {
			return nil, 0, err
		}
	}
	cells, line, err := r.cells.next()
	if err != nil {
		return nil, 0, err
	}
	if r.guessed && len(cells) != len(r.keys) {
		return nil, 0, fmt.Errorf("line %d: the row has %d cells but the header has %d; a cell near the start of the "+
			"file begins with a quote but is not quoted, so no cell can hold a tab or a line break",
			line, len(cells), len(r.keys))
	}
	if len(trimBlank(cells)) > len(r.keys) {
		return nil, 0, fmt.Errorf("line %d: the row has %d cells but the header has %d; put a cell that holds %q in "+
			"double quotes", line, len(trimBlank(cells)), len(r.keys), r.cells.csv.Comma)
	}
	r.object = append(r.object[:0], '{')
	for i, key := range r.keys {
		r.object = append(r.object, key...)
		if i < len(cells) && len(cells[i]) > 0 {
			r.object = append(appendString(r.object, cells[i]), ',')
		} else {
			r.object = append(r.object, "null,"...)
		}
	}
	r.object[len(r.object)-1] = '}'
	return r.object, line, nil
}

func (r *csvReader) readHeader() (err error) {
	if err := r.cells.lines.skip(r.dialect.SkipLines); err != nil {
		return err
	}
	var names []string
	line := 1
	for range r.dialect.HeaderRow {
		names, line, err = r.cells.next()
		if err != nil {
			return err
		}
	}
	// Trimming would take the tab after an empty cell for a space, and so shift the columns.
	r.cells.csv.TrimLeadingSpace = (r.dialect.Padded || isPadded(names)) && !unicode.IsSpace(r.cells.csv.Comma)
	if r.dialect.Names != nil {
		names = r.dialect.Names
	}
	if len(names) == 0 {
		return errors.New("the table has no header and its first row is not well formed")
	}
	seen := map[string]bool{}
	for _, name := range names {
		name = strings.TrimSpace(name)
		if name != "" && seen[name] {
			return fmt.Errorf("line %d: the header has two columns named %.40q; rename one", line, name)
		}
		seen[name] = true
		r.keys = append(r.keys, append(appendString(nil, name), ':'))
	}
	return nil
}

// isPadded reports whether a header was typed with a space after each separator.
func isPadded(names []string) bool {
	bare := func(name string) bool { return !strings.HasPrefix(name, " ") }
	return len(names) > 1 && bare(names[0]) && !slices.ContainsFunc(names[1:], bare)
}

func trimBlank(cells []string) []string {
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}
