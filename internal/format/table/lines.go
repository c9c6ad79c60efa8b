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
	input        *bufio.Reader
	end          byte
	line, object []byte
	number       int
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
			return bytes.Trim(l.line, "\r\n"), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
}

// nextText returns the next line that is not blank as a record, and its number.
func (l *lineReader) nextText() ([]byte, int, error) {
	for {
		line, err := l.next()
		if err != nil {
			return nil, 0, err
		}
		if len(bytes.TrimSpace(line)) > 0 {
			l.object = append(appendString(append(l.object[:0], `{"text":`...), line), '}')
			return l.object, l.number, nil
		}
	}
}

// appendString appends text, which is known to be UTF-8, as a JSON string.
func appendString[Text string | []byte](dst []byte, text Text) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}
