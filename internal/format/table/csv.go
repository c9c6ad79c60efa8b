package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	maxColumns = 10_000
	// maxTitleRows is how many rows above the header are passed over.
	maxTitleRows = 20
)

// A csvReader makes a record of each row below the header. Every value is text, or null if its cell is empty.
type csvReader struct {
	cells  cellReader
	title  int      // rows above the header
	keys   [][]byte // each column's name in JSON, and a colon
	object []byte
}

func newCSVReader(lines *lineReader, o Options) *csvReader {
	l := sniff(lines.sample, o)
	return &csvReader{cells: cellReader{lines: lines, separator: l.separator}, title: l.title}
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
			"double quotes", line, len(trimBlank(cells)), len(r.keys), r.cells.separator)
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
	var names [][]byte
	var line int
	for range r.title + 1 {
		names, line, err = r.cells.next()
		if err != nil {
			return err
		}
	}
	r.cells.padded = isPadded(names)
	seen := map[string]bool{}
	for _, name := range names {
		name = bytes.TrimSpace(name)
		if len(name) > 0 && seen[string(name)] {
			return fmt.Errorf("line %d: the header has two columns named %.40q; rename one", line, name)
		}
		seen[string(name)] = true
		r.keys = append(r.keys, append(appendString(nil, name), ':'))
	}
	return nil
}

// isPadded reports whether a header was typed with a space after each separator.
func isPadded(names [][]byte) bool {
	bare := func(name []byte) bool { return !bytes.HasPrefix(name, []byte{' '}) }
	return len(names) > 1 && bare(names[0]) && !slices.ContainsFunc(names[1:], bare)
}

func trimBlank(cells [][]byte) [][]byte {
	for len(cells) > 0 && isBlank(cells[len(cells)-1]) {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// A layout is a way to read a table, and how well it suits a sample.
type layout struct {
	separator byte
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
	for i, separator := range []byte(separators) {
		if l := try(sample, separator, o.Columns); i == 0 || l.better(best) {
			best = l
		}
	}
	return best
}

func try(sample []byte, separator byte, wanted []string) layout {
	isWanted := func(cell []byte) bool {
		return slices.ContainsFunc(wanted, func(w string) bool { return bytes.EqualFold(bytes.TrimSpace(cell), []byte(w)) })
	}
	l := layout{separator: separator}
	r := cellReader{lines: newLineReader(bytes.NewReader(sample)), separator: separator}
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

var errUnclosed = errors.New(`a quoted cell starts here and never ends; close it, and write a quote within it as ""`)

// A cellReader splits rows into cells. A quote is special only at the start of a cell. Unlike encoding/csv, it accepts
// one elsewhere without also accepting a quoted cell that swallows the rest of the file.
type cellReader struct {
	lines     *lineReader
	separator byte
	padded    bool // a space after a separator is part of it
	text      []byte
	ends      []int
	cells     [][]byte
}

// next returns the next row that is not blank, which is valid until the next call, and the line it starts on.
func (r *cellReader) next() ([][]byte, int, error) {
	for {
		rest, err := r.lines.next()
		if err != nil {
			return nil, 0, err
		}
		if string(rest) == "```" { // It closes a table that was copied from Markdown.
			continue
		}
		line := r.lines.number
		if err := r.split(rest); err != nil {
			return nil, 0, fmt.Errorf("line %d: %w", line, err)
		}
		if isBlank(r.text) {
			continue
		}
		r.cells = r.cells[:0]
		start := 0
		for _, end := range r.ends {
			r.cells, start = append(r.cells, r.text[start:end]), end
		}
		return r.cells, line, nil
	}
}

func (r *cellReader) split(rest []byte) (err error) {
	r.text, r.ends = r.text[:0], r.ends[:0]
	for more := true; more; {
		if len(r.ends) == maxColumns {
			return fmt.Errorf("the row has more than the limit of %d cells; is this a table?", maxColumns)
		}
		inside, quoted := bytes.CutPrefix(rest, []byte{'"'})
		if quoted {
			rest, err = r.unquote(inside)
			if err != nil {
				return err
			}
		}
		var bare []byte
		bare, rest, more = bytes.Cut(rest, []byte{r.separator})
		if !quoted {
			r.text = append(r.text, bare...)
		} else if !isBlank(bare) {
			return fmt.Errorf(`%.24q follows a quoted cell; quote the whole cell, and write a quote within it as ""`, bare)
		}
		r.ends = append(r.ends, len(r.text))
		if r.padded {
			rest = bytes.TrimPrefix(rest, []byte{' '})
		}
	}
	return nil
}

// unquote takes a cell from after its opening quote, over as many lines as it has, and returns what follows it.
func (r *cellReader) unquote(rest []byte) (_ []byte, err error) {
	for len(r.text) <= maxRecordBytes {
		part, after, found := bytes.Cut(rest, []byte{'"'})
		r.text = append(r.text, part...)
		switch {
		case !found:
			r.text = append(r.text, '\n')
			rest, err = r.lines.next()
			if errors.Is(err, io.EOF) {
				return nil, errUnclosed
			} else if err != nil {
				return nil, err
			}
		case bytes.HasPrefix(after, []byte{'"'}):
			r.text, rest = append(r.text, '"'), after[1:]
		default:
			return after, nil
		}
	}
	return nil, fmt.Errorf("%w, or close its quote", errTooLarge)
}
