// Package textfile reads text as people save it (UTF-8 or UTF-16, with or without a byte order mark) as plain UTF-8.
// Line endings are left as they are.
package textfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// sniffBytes is how much of the start of a text decides its encoding.
const sniffBytes = 512

// An EncodingError reports bytes that are not text in the encoding that the file began in.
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
	defer func() { _ = f.Close() }()

	var text bytes.Buffer
	if info, err := f.Stat(); err == nil && info.Size() <= limit {
		text.Grow(int(info.Size()) + bytes.MinRead)
	}
	raw := &io.LimitedReader{R: f, N: limit + 1}
	_, err = text.ReadFrom(NewReader(raw))
	var encodingErr *EncodingError
	switch {
	case raw.N == 0:
		return nil, fmt.Errorf("%s: larger than the limit of %d bytes; is it the right file?", path, limit)
	case errors.As(err, &encodingErr):
		return nil, fmt.Errorf("%s: %w", path, err)
	case err != nil:
		return nil, err
	}
	return text.Bytes(), nil
}

// NewReader returns a reader of r's text as valid UTF-8 without a byte order mark. It looks at the start of r at
// once. At malformed text, reading stops with an [*EncodingError].
func NewReader(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(sniffBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return failingReader{err}
	}
	if bytes.HasPrefix(head, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(head, []byte("\x00\x00\xfe\xff")) {
		return failingReader{&EncodingError{Line: 1, Found: "UTF-32 text"}}
	}
	order, markLen := sniff(head)
	_, _ = buffered.Discard(markLen) // Peek has buffered these bytes.
	if order == nil {
		return transform.NewReader(buffered, &utf8Checker{})
	}
	return transform.NewReader(buffered, &utf16Decoder{order: order})
}

// sniff returns the byte order of UTF-16 text, or nil for UTF-8, and the length of the byte order mark.
func sniff(head []byte) (binary.ByteOrder, int) {
	switch {
	case bytes.HasPrefix(head, []byte("\xef\xbb\xbf")):
		return nil, 3
	case bytes.HasPrefix(head, []byte("\xff\xfe")):
		return binary.LittleEndian, 2
	case bytes.HasPrefix(head, []byte("\xfe\xff")):
		return binary.BigEndian, 2
	}
	// UTF-8 text has no zero bytes, while every ASCII character in UTF-16 has one, always on the same side.
	var zeros [2]int
	for i, b := range head {
		if b == 0 {
			zeros[i%2]++
		}
	}
	switch noise := len(head) / 64; {
	case zeros[1] > 2*zeros[0]+noise:
		return binary.LittleEndian, 0
	case zeros[0] > 2*zeros[1]+noise:
		return binary.BigEndian, 0
	}
	return nil, 0
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

// utf8Checker copies valid UTF-8 and stops at anything else.
type utf8Checker struct{ newlines int }

func (c *utf8Checker) Reset() { c.newlines = 0 }

func (c *utf8Checker) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	n := copy(dst, src[:validPrefix(src)])
	c.newlines += bytes.Count(src[:n], []byte{'\n'})
	switch {
	case n == len(src):
		return n, n, nil
	case n == len(dst):
		for n > 0 && !utf8.RuneStart(src[n]) { // The next call must start at a character.
			n--
		}
		return n, n, transform.ErrShortDst
	case !atEOF && !utf8.FullRune(src[n:]):
		return n, n, transform.ErrShortSrc
	}
	return n, n, &EncodingError{Line: c.newlines + 1, Found: fmt.Sprintf("byte %#x, which is not valid UTF-8", src[n])}
}

// validPrefix returns the length of the longest prefix of b that is valid UTF-8.
func validPrefix(b []byte) int {
	if utf8.Valid(b) {
		return len(b)
	}
	for n := 0; ; {
		r, size := utf8.DecodeRune(b[n:])
		if r == utf8.RuneError && size <= 1 {
			return n
		}
		n += size
	}
}

// utf16Decoder differs from x/text's in that it stops at a broken character instead of replacing it.
type utf16Decoder struct {
	order    binary.ByteOrder
	newlines int
}

func (d *utf16Decoder) Reset() { d.newlines = 0 }

func (d *utf16Decoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for nSrc < len(src) {
		if len(src)-nSrc < 4 && !atEOF {
			return nDst, nSrc, transform.ErrShortSrc
		}
		if len(dst)-nDst < utf8.UTFMax {
			return nDst, nSrc, transform.ErrShortDst
		}
		r, size := d.next(src[nSrc:])
		if size == 0 {
			return nDst, nSrc, &EncodingError{Line: d.newlines + 1, Found: "half of a UTF-16 character"}
		}
		if r == '\n' {
			d.newlines++
		}
		nDst += utf8.EncodeRune(dst[nDst:], r)
		nSrc += size
	}
	return nDst, nSrc, nil
}

// next returns the first character of b and its size, which is 0 if the character is broken.
func (d *utf16Decoder) next(b []byte) (rune, int) {
	if len(b) < 2 {
		return 0, 0
	}
	r := rune(d.order.Uint16(b))
	if !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(b) >= 4 {
		r = utf16.DecodeRune(r, rune(d.order.Uint16(b[2:])))
		if r != utf8.RuneError {
			return r, 4
		}
	}
	return 0, 0
}
