package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
)

// A byte-level vocabulary spells each byte as a visible character: the byte's own in Latin-1 if that is visible, and
// otherwise the next free one from U+0100 on.
var byteToRune, runeToByte = func() (runes [256]rune, bytes map[rune]byte) {
	bytes = make(map[rune]byte, len(runes))
	free := rune(0x100)
	for b := range runes {
		r := rune(b)
		if r == ' ' || !unicode.IsPrint(r) {
			r = free
			free++
		}
		runes[b], bytes[r] = r, byte(b)
	}
	return runes, bytes
}()

// spell writes the bytes of text in the byte-level alphabet.
func spell(text string) string {
	var spelled strings.Builder
	spelled.Grow(2 * len(text))
	for i := range len(text) {
		spelled.WriteRune(byteToRune[text[i]])
	}
	return spelled.String()
}

// appendUnspelled undoes spell. A token with other characters is an added one, and stands for itself.
func appendUnspelled(dst []byte, token string) []byte {
	start := len(dst)
	for _, r := range token {
		b, ok := runeToByte[r]
		if !ok {
			return append(dst[:start], token...)
		}
		dst = append(dst, b)
	}
	return dst
}

func decodeByteLevel(tokens []string) string {
	var text []byte
	for _, token := range tokens {
		text = appendUnspelled(text, token)
	}
	// This puts U+FFFD for each broken character, as Rust does, and cannot fail.
	text, _ = textunicode.UTF8.NewDecoder().Bytes(text)
	return string(text)
}

// gpt2WordLen splits as [GPT2Split] does, several times faster than a regular expression engine.
func gpt2WordLen(text string) int {
	if text[0] == '\'' {
		for _, contraction := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
			if strings.HasPrefix(text, contraction) {
				return len(contraction)
			}
		}
	}
	start := 0
	if text[0] == ' ' && len(text) > 1 {
		start = 1
	}
	first, _ := utf8.DecodeRuneInString(text[start:])
	class := classOf(first)
	last := 0
	for i, r := range text[start:] {
		switch {
		case classOf(r) == class:
			last = start + i
		case class == space && last > 0:
			return last // White space leaves its last character to the word that follows.
		default:
			return start + i
		}
	}
	return len(text)
}

type runeClass int

const (
	letter runeClass = iota
	number
	space
	other
)

func classOf(r rune) runeClass {
	r = forPatterns(r)
	switch {
	case unicode.IsLetter(r):
		return letter
	case unicode.IsSpace(r):
		return space
	case unicode.IsNumber(r):
		return number
	}
	return other
}
