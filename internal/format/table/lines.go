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
	input  *bufio.Reader
	end    byte
	line   []byte
	number int
	ended  bool // the line had an ending, as all but the last have
}

// newLineReader also returns the start of the text, which is valid until a line is read.
func newLineReader(text io.Reader) (l *lineReader, sample []byte) {
	l = &lineReader{input: bufio.NewReaderSize(text, sampleBytes), end: '\n'}
	sample, _ = l.input.Peek(sampleBytes) // A later read meets any error again.
	count := func(ending string) int { return bytes.Count(sample[:min(len(sample), sampleBytes-1)], []byte(ending)) }
	if count("\r\n") == 0 && count("\r") > count("\n") {
		l.end = '\r'
	}
	return l, sample
}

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
			l.ended = err == nil
			return bytes.Trim(l.line, "\r\n"), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
}

// skip passes over n lines.
func (l *lineReader) skip(n int) error {
	for range n {
		if _, err := l.next(); err != nil {
			return err
		}
	}
	return nil
}

// appendString appends text, which is known to be UTF-8, as a JSON string.
func appendString[Text string | []byte](dst []byte, text Text) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}
