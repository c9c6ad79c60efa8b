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

var notFinite = [][]byte{[]byte("NaN"), []byte("Infinity"), []byte("-Infinity")}

func (m *mender) Reset() { m.inString = false }

// Transform jumps from one escape or word to the next, since looking at each byte would slow reading by a third.
func (m *mender) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, _ error) {
	end := len(src) // No escape or word that starts before it is cut short.
	if !atEOF {
		end = max(len(src)-mendedBytes, bytes.LastIndexByte(src, '\n')+1)
	}
	word := -1
	for nSrc < end {
		if len(dst)-nDst < mendedBytes {
			return nDst, nSrc, transform.ErrShortDst
		}
		if word < nSrc {
			word = nSrc + nextWord(src[nSrc:])
		}
		text, _, _ := bytes.Cut(src[nSrc:min(word, end, nSrc+len(dst)-nDst)], []byte{'\\'})
		taken := len(text)
		if taken == 0 {
			text, taken = m.mend(src[nSrc:])
		} else if bytes.Count(text, []byte{'"'})%2 == 1 {
			m.inString = !m.inString
		}
		nDst += copy(dst[nDst:], text)
		nSrc += taken
	}
	if nSrc < len(src) {
		return nDst, nSrc, transform.ErrShortSrc
	}
	return nDst, nSrc, nil
}

// nextWord returns where the first word for a number that is not finite starts, or else the length of text.
func nextWord(text []byte) int {
	text, _, _ = bytes.Cut(text, []byte("NaN"))
	before, _, found := bytes.Cut(text, []byte("Infinity"))
	if found {
		before = bytes.TrimSuffix(before, []byte("-"))
	}
	return len(before)
}

// mend returns what takes the place of the escape or word that text starts with, and the length of that.
func (m *mender) mend(text []byte) (mended []byte, taken int) {
	if text[0] == '\\' {
		return mendEscape(text)
	}
	for _, word := range notFinite {
		if !m.inString && bytes.HasPrefix(text, word) {
			return []byte("null"), len(word)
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
