package table

import (
	"bytes"
	"strconv"
	"unicode"
	"unicode/utf16"

	"golang.org/x/text/transform"
)

// A mender makes JSON of the two things that Python's json module writes and reads beyond it. NaN and the infinities,
// which stand for missing values, become null. Half of a surrogate pair, which is left when a text is cut within an
// emoji, becomes U+FFFD. All else passes unchanged, and every line keeps its number.
type mender struct{ inString bool }

const (
	escapeBytes = len(`\ud83d`)
	// mendedBytes is the most that a mender looks at or writes in one step.
	mendedBytes = 2 * escapeBytes
)

var (
	notFinite = [][]byte{[]byte("NaN"), []byte("Infinity"), []byte("-Infinity")}
	// The bytes at which a mender takes a closer look.
	stopsInString = [256]bool{'"': true, '\\': true}
	stopsOutside  = [256]bool{'"': true, 'N': true, 'I': true, '-': true}
)

func (m *mender) Reset() { m.inString = false }

func (m *mender) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, _ error) {
	for {
		n := copy(dst[nDst:], m.ordinary(src[nSrc:]))
		nDst, nSrc = nDst+n, nSrc+n
		switch {
		case nSrc == len(src):
			return nDst, nSrc, nil
		case len(dst)-nDst < mendedBytes:
			return nDst, nSrc, transform.ErrShortDst
		case src[nSrc] != '"' && len(src)-nSrc < mendedBytes && !atEOF && bytes.IndexByte(src[nSrc:], '\n') < 0:
			return nDst, nSrc, transform.ErrShortSrc
		}
		mended, taken := m.mend(src[nSrc:])
		nDst += copy(dst[nDst:], mended)
		nSrc += taken
	}
}

// ordinary returns the start of text, up to where a closer look is needed.
func (m *mender) ordinary(text []byte) []byte {
	stops := &stopsOutside
	if m.inString {
		stops = &stopsInString
	}
	for i, c := range text {
		if stops[c] {
			return text[:i]
		}
	}
	return text
}

// mend returns what takes the place of the first few bytes of text, and how many they are.
func (m *mender) mend(text []byte) (mended []byte, taken int) {
	switch {
	case text[0] == '"':
		m.inString = !m.inString
	case m.inString:
		return mendEscape(text)
	case !bytes.HasPrefix(text, []byte("-1")): // Labels are full of -100.
		for _, word := range notFinite {
			if bytes.HasPrefix(text, word) {
				return []byte("null"), len(word)
			}
		}
	}
	return text[:1], 1
}

func mendEscape(text []byte) (mended []byte, taken int) {
	first := surrogateAt(text)
	switch {
	case first == 0:
		taken = min(len(text), 2)
		return text[:taken], taken
	case utf16.DecodeRune(first, surrogateAt(text[escapeBytes:])) != unicode.ReplacementChar:
		return text[:2*escapeBytes], 2 * escapeBytes
	}
	return []byte(`\ufffd`), escapeBytes
}

// surrogateAt returns the surrogate whose escape text starts with, or 0.
func surrogateAt(text []byte) rune {
	if len(text) < escapeBytes || text[0] != '\\' || text[1] != 'u' || text[2] != 'd' && text[2] != 'D' {
		return 0
	}
	code, err := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16)
	if err != nil || !utf16.IsSurrogate(rune(code)) {
		return 0
	}
	return rune(code)
}
