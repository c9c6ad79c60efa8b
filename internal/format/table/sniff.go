package table

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// maxTitleRows is how many rows above the header are passed over.
const maxTitleRows = 20

// A layout is a way to read a table, and how well it suits a sample.
type layout struct {
	separator rune
	noQuoting bool
	title     int  // rows above the header
	named     bool // the header has a wanted column
	columns   int
	clean     bool // no row is malformed, or has more cells than the header
	regular   bool // there are several rows from the first line on, and each has the same number of cells, above one
}

// outranks reports whether l, unlike m, explains the whole sample. A wanted name that m finds is then part of a cell.
func (l layout) outranks(m layout) bool { return l.regular && !m.regular && m.title > 0 }

func (l layout) better(m layout) bool {
	switch {
	case l.outranks(m) || m.outranks(l):
		return l.regular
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
	if o.Separator != 0 {
		separators = string(o.Separator)
	} else if o.Format == TSV {
		separators = "\t,;|"
	}
	for i, separator := range separators {
		if l := try(sample, separator, o); i == 0 || l.better(best) {
			best = l
		}
	}
	return best
}

// try lays out a sample with one separator. Many programs join cells with tabs and quote nothing. So if each line of
// such a table is a whole row, quotes that would break it or merge its rows are taken for text.
func try(sample []byte, separator rune, o Options) layout {
	rows, sound := split(sample, separator, o.NoQuoting, o.SkipLines)
	l := layOut(rows, sound, o.Columns)
	l.separator, l.noQuoting = separator, o.NoQuoting
	if separator != '\t' {
		return l
	}
	lines, _ := split(sample, separator, true, o.SkipLines)
	bare := layOut(lines, true, o.Columns)
	bare.separator, bare.noQuoting = separator, true
	if !sameLength(lines[bare.title:]) || slices.ContainsFunc(lines, sampleRow.escapesAQuote) {
		return l
	}
	merged := len(lines) - len(rows)
	if len(sample) == sampleBytes {
		merged-- // The last line may start a cell that ends after the sample.
	}
	if bare.columns > 1 && (!sound || merged > 0) || o.Format == TSV && !sound {
		return bare
	}
	return l
}

// A sampleRow is a row that is not blank.
type sampleRow struct {
	cells []string
	width int  // up to the last cell that is not blank
	apart bool // a blank row is above it
}

func (r sampleRow) escapesAQuote() bool {
	return slices.ContainsFunc(r.cells, func(cell string) bool {
		return strings.HasPrefix(cell, `"`) && strings.HasSuffix(cell, `"`) && strings.Contains(cell[1:], `""`)
	})
}

// split returns the rows of a sample up to the first that is malformed, and whether there is none such.
func split(sample []byte, separator rune, noQuoting bool, skipLines int) (rows []sampleRow, sound bool) {
	cut := len(sample) == sampleBytes
	if end := bytes.LastIndexAny(sample, "\r\n"); cut && end >= 0 {
		sample = sample[:end]
	}
	lines, _ := newLineReader(bytes.NewReader(sample))
	r := newCellReader(lines, separator, noQuoting)
	err := lines.skip(skipLines)
	for err == nil {
		var cells []string
		var line int
		above := lines.number
		cells, line, err = r.next()
		if err == nil {
			rows = append(rows, sampleRow{slices.Clone(cells), len(trimBlank(cells)), line > above+1})
		}
	}
	return rows, errors.Is(err, io.EOF) || cut && errors.Is(err, errUnclosed) // The sample may end within a cell.
}

func layOut(rows []sampleRow, sound bool, wanted []string) (l layout) {
	if len(rows) == 0 {
		return l
	}
	isWanted := func(cell string) bool {
		return slices.ContainsFunc(wanted, func(w string) bool { return strings.EqualFold(strings.TrimSpace(cell), w) })
	}
	for i, row := range rows[:min(len(rows), maxTitleRows+1)] {
		// A title may itself be a wanted name.
		eligible := !l.named || rows[l.title].width == 1 && row.width > 1 && row.apart && i == l.title+1
		if eligible && slices.ContainsFunc(row.cells, isWanted) && areTitles(rows[:i], rows[i:]) {
			l.title, l.named = i, true
		}
	}
	l.columns = rows[l.title].width
	l.clean = sound && !slices.ContainsFunc(rows[l.title:], func(r sampleRow) bool { return r.width > l.columns })
	l.regular = sound && len(rows) > 1 && len(rows[0].cells) > 1 && sameLength(rows)
	return l
}

func sameLength(rows []sampleRow) bool {
	return !slices.ContainsFunc(rows, func(r sampleRow) bool { return len(r.cells) != len(rows[0].cells) })
}

// areTitles reports whether the rows above a table are titles. If they have its shape, they are its real header and
// first rows instead, and what looks like its header is a row with a cell that happens to be a wanted name.
func areTitles(above, table []sampleRow) bool {
	header := table[0]
	fitting := 0
	for _, row := range above {
		asLong := func(r sampleRow) bool { return len(r.cells) == len(row.cells) }
		if row.width >= header.width && slices.ContainsFunc(table, asLong) {
			fitting++
		}
	}
	if fitting == 0 {
		return true
	}
	// Where blank rows come between all rows, one above the header means nothing.
	apart := header.apart && len(table) > 1 && !table[1].apart
	titled := isPhrase(strings.Join(above[0].cells, ""))
	if header.width == 1 && titled { // In a single column, every title has the table's shape.
		return apart || fitting == 1
	}
	return apart && fitting == 1 && (titled || header.width == 1)
}

// isPhrase tells a title, a Markdown code fence or Excel's "sep=" from what could be the names of columns.
func isPhrase(text string) bool { return strings.ContainsAny(strings.TrimSpace(text), " `=:") }
