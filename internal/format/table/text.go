package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
)

// A textReader makes a record of each line, paragraph or document that is not blank.
type textReader struct {
	lines        *lineReader
	dialect      Dialect
	text, object []byte
}

func newTextReader(text io.Reader, d Dialect) *textReader {
	lines, _ := newLineReader(text)
	return &textReader{lines: lines, dialect: d}
}

// next returns the next record and the line that it starts on.
func (r *textReader) next() ([]byte, int, error) {
	for {
		line := r.lines.number + 1
		text, err := r.sample()
		if err != nil {
			return nil, 0, err
		}
		if len(bytes.TrimSpace(text)) > 0 {
			r.object = append(appendString(openRecord(r.object, r.dialect), text), '}')
			return r.object, line, nil
		}
	}
}

// sample returns the next part of the text, with line feeds for its line endings.
func (r *textReader) sample() ([]byte, error) {
	if r.dialect.Sample == Line && !r.dialect.KeepLineEnds {
		return r.lines.next()
	}
	r.text = r.text[:0]
	for {
		line, err := r.lines.next()
		if errors.Is(err, io.EOF) && len(r.text) > 0 {
			return r.text, nil
		} else if err != nil {
			return nil, err
		}
		r.text = append(r.text, line...)
		if r.lines.ended {
			r.text = append(r.text, '\n')
		}
		switch {
		case len(r.text) > maxRecordBytes:
			return nil, fmt.Errorf("line %d: %w", r.lines.number, errTooLarge)
		case r.dialect.Sample == Line:
			return r.text, nil
		case r.dialect.Sample == Paragraph && bytes.HasSuffix(r.text, []byte("\n\n")):
			return r.text[:len(r.text)-2], nil
		}
	}
}

// openRecord reuses buffer for the start of a record of plain text, up to where the text goes.
func openRecord(buffer []byte, d Dialect) []byte {
	return append(appendString(append(buffer[:0], '{'), cmp.Or(d.TextColumn, "text")), ':')
}
