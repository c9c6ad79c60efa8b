// Package textfile reads text as people save it (UTF-8, or UTF-16 with a byte order mark) as plain UTF-8.
// Line endings are left as they are. It also makes such text safe to show.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An EncodingError reports bytes that are not text.
type EncodingError struct {
	Line  int    // counted from 1
	Found string // what is there instead of text
}

func (e *EncodingError) Error() string {
	return fmt.Sprintf("line %d: found %s; save the file as UTF-8", e.Line, e.Found)
}

// Read returns the file at path as UTF-8, refusing one of more than limit bytes. Every error names the path.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // read only
	raw := &io.LimitedReader{R: f, N: limit + 1}
	text, err := io.ReadAll(NewReader(raw))
	if raw.N == 0 {
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes; is it the right file?", path, limit)
	}
	if _, ok := errors.AsType[*EncodingError](err); ok {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, err
}

// NewReader returns a reader of r's text as valid UTF-8 without a byte order mark. It looks at the start of r at
// once. At malformed text, reading stops with an [*EncodingError].
func NewReader(r io.Reader) io.Reader {
	raw := bufio.NewReader(r)
	mark, _ := raw.Peek(2) // The next read meets any error again.
	check := &checker{line: 1, fromUTF16: string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff"}
	return transform.NewReader(raw, transform.Chain(unicode.BOMOverride(transform.Nop), check))
}

// A checker is [encoding.UTF8Validator] with errors that name the line. It also stops at two faults that come out of
// decoding as valid UTF-8.
type checker struct {
	transform.NopResetter
	line      int
	fromUTF16 bool
}

func (c *checker) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	n, _, err := encoding.UTF8Validator.Transform(dst, src, atEOF)
	lineAt := func(i int) int { return c.line + bytes.Count(src[:i], []byte{'\n'}) }
	// Unmarked UTF-16 has a zero byte beside its first line feed, if not before. A later one is data, and is kept.
	if i := bytes.IndexByte(src[:n], 0); i >= 0 && lineAt(max(i-1, 0)) == 1 {
		return i, i, &EncodingError{lineAt(i), "a zero byte, as in UTF-16 without a byte order mark, UTF-32 or a binary file"}
	}
	// The decoder puts U+FFFD in place of a broken character, and does not report it.
	if i := bytes.Index(src[:n], []byte("\ufffd")); c.fromUTF16 && i >= 0 {
		return i, i, &EncodingError{lineAt(i), "half of a UTF-16 character, or the U+FFFD that stands for one"}
	}
	c.line = lineAt(n)
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = &EncodingError{c.line, fmt.Sprintf("byte %#x, which is not valid UTF-8", src[n])}
	}
	return n, n, err
}
