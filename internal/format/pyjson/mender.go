package pyjson

import (
	"bytes"
	"strconv"
	"unicode"
	"unicode/utf16"

	"golang.org/x/text/transform"
)

// notFinite are Python's words for the numbers that JSON lacks.
var notFinite = [...]string{"NaN", "Infinity", "-Infinity"}

// A mender respells those words. It also puts U+FFFD in place of half of a surrogate pair, which is left when a text is
// cut within an emoji. All else passes unchanged, and every line keeps its number.
type mender struct {
	spellings [len(notFinite)]string
	inString  bool
}

const (
	escapeBytes = len(`\ud83d`)
	// stepBytes is the most that a mender looks at or writes for one escape or word.
	stepBytes = 4 * escapeBytes
)

func (m *mender) Reset() { m.inString = false }

func (m *mender) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, _ error) {
	for nSrc < len(src) {
		rest := src[nSrc:]
		if len(dst)-nDst < stepBytes {
			return nDst, nSrc, transform.ErrShortDst
		}
		text, taken := rest[:1], 1
		switch c := rest[0]; {
		case c == '"':
			m.inString = !m.inString
		case m.inString && c != '\\', !m.inString && c != 'N' && c != 'I' && c != '-':
		case len(rest) < stepBytes && !atEOF:
			return nDst, nSrc, transform.ErrShortSrc
		case m.inString:
			text, taken = mendEscape(rest)
		default:
			text, taken = m.mendWord(rest)
		}
		nDst += copy(dst[nDst:], text)
		nSrc += taken
	}
	return nDst, nSrc, nil
}

// mendWord returns what takes the place of the word that text starts with, and the length of that word.
func (m *mender) mendWord(text []byte) (mended []byte, taken int) {
	for i, word := range notFinite {
		if bytes.HasPrefix(text, []byte(word)) {
			return []byte(m.spellings[i]), len(word)
		}
	}
	return text[:1], 1
}

// mendEscape does the same for an escape.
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
	if len(text) < escapeBytes || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	code, err := strconv.ParseUint(string(text[2:escapeBytes]), 16, 16)
	if err != nil || !utf16.IsSurrogate(rune(code)) {
		return 0
	}
	return rune(code)
}
