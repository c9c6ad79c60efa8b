package table

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
)

// A lineReader splits text at LF, CRLF or, if that is how most of its first lines end, CR.
type lineReader struct {
	sample []byte // the start of the text
	input  *bufio.Reader
	end    byte
	line   []byte
	number int
}

func newLineReader(text io.Reader) *lineReader {
	sample, err := io.ReadAll(io.LimitReader(text, sampleBytes))
	if err != nil {
		text = failingReader{err}
	}
	l := &lineReader{sample: sample, input: bufio.NewReader(io.MultiReader(bytes.NewReader(sample), text)), end: '\n'}
	count := func(ending string) int { return bytes.Count(sample[:min(len(sample), sampleBytes-1)], []byte(ending)) }
	if count("\r\n") == 0 && count("\r") > count("\n") {
		l.end = '\r'
	}
	return l
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

// next returns a line without its ending, which is valid until the next call. It ends with io.EOF.
func (l *lineReader) next() ([]byte, error) {
	l.line = l.line[:0]
	l.number++
	for {
		part, err := l.input.ReadSlice(l.end)
		l.line = append(l.line, part...)
		switch {
		case len(l.line) > maxRecordBytes:
			return nil, fmt.Errorf("line %d: %w", l.number, errTooLarge)
		case err == nil, errors.Is(err, io.EOF) && len(l.line) > 0:
			return bytes.Trim(l.line, "\r\n"), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
}

// A textReader makes a record of each line that is not blank.
type textReader struct {
	lines  *lineReader
	object []byte
}

func (t *textReader) next() ([]byte, int, error) {
	for {
		line, err := t.lines.next()
		if err != nil {
			return nil, 0, err
		}
		if !isBlank(line) {
			t.object = append(appendString(append(t.object[:0], `{"text":`...), line), '}')
			return t.object, t.lines.number, nil
		}
	}
}

func isBlank(text []byte) bool { return len(bytes.TrimSpace(text)) == 0 }

// appendString appends text, which is known to be UTF-8, as a JSON string.
func appendString(dst, text []byte) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}
