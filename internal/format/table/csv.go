package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// maxTitleRows is how many rows above the header are passed over.
const maxTitleRows = 20

// A csvReader makes a record of each row below the header. Every value is text, or null if its cell is empty.
type csvReader struct {
	cells  *cellReader
	title  int      // rows above the header
	keys   [][]byte // each column's name in JSON, and a colon
	object []byte
}

func newCSVReader(text io.Reader, o Options) *csvReader {
	lines, sample := newLineReader(text)
	l := sniff(sample, o)
	return &csvReader{cells: newCellReader(lines, l.separator), title: l.title}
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
	var names []string
	var line int
	for range r.title + 1 {
		names, line, err = r.cells.next()
		if err != nil {
			return err
		}
	}
	// Trimming would take the tab after an empty cell for a space, and so shift the columns.
	r.cells.csv.TrimLeadingSpace = isPadded(names) && r.cells.csv.Comma != '\t'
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

// A layout is a way to read a table, and how well it suits a sample.
type layout struct {
	separator rune
	title     int
	named     bool // the header has a wanted column
	columns   int
	clean     bool // no row has more cells than the header
}

func (l layout) better(m layout) bool {
	switch {
	case l.named != m.named:
		return l.named
	case l.columns != m.columns:
		return l.columns > m.columns
	}
	return l.clean && !m.clean
}

// sniff finds the separator and the header. Spreadsheets use semicolons where the decimal mark is a comma.
func sniff(sample []byte, o Options) (best layout) {
	separators := ",;\t|"
	if o.Format == TSV {
		separators = "\t,;|"
	}
	for i, separator := range separators {
		if l := try(sample, separator, o.Columns); i == 0 || l.better(best) {
			best = l
		}
	}
	return best
}

func try(sample []byte, separator rune, wanted []string) layout {
	isWanted := func(cell string) bool {
		return slices.ContainsFunc(wanted, func(w string) bool { return strings.EqualFold(strings.TrimSpace(cell), w) })
	}
	l := layout{separator: separator}
	lines, _ := newLineReader(bytes.NewReader(sample))
	r := newCellReader(lines, separator)
	for i := 0; ; i++ {
		cells, _, err := r.next()
		switch n := len(trimBlank(cells)); {
		case err != nil:
			// Only the end of the sample may cut a row short.
			l.clean = l.clean && (errors.Is(err, io.EOF) || errors.Is(err, errUnclosed))
			return l
		case !l.named && i <= maxTitleRows && slices.ContainsFunc(cells, isWanted):
			l = layout{separator: separator, title: i, named: true, columns: n, clean: true}
		case i == 0:
			l.columns, l.clean = n, true
		case n > l.columns:
			l.clean = false
		}
	}
}
