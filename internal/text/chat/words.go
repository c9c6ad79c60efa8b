package chat

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// holds reports whether a template kept a piece's text, given what it made of that with marks and without. It may
// escape the text, change its case, and remove white space and its own keywords.
func (t *template) holds(text, marked, shown string) bool {
	text = strings.TrimSpace(text)
	if len(marked) >= len(text) && marked != "" && strings.Contains(shown, marked) || strings.TrimSpace(shown) == text {
		return true
	}
	if isBlank(shown) && !isBlank(marked) {
		return false
	}
	return t.hasWords(countWords(shown), text)
}

// hasWords reports whether each word of a text is among some others at least as often, or is one of the template's.
func (t *template) hasWords(others map[string]int, text string) bool {
	for word, n := range countWords(text) {
		isEscaped := others[escaped] > 0 && word[0] >= utf8.RuneSelf
		if others[word] < n && t.words[word] == 0 && !isEscaped && word != escaped {
			return false
		}
	}
	return true
}

// escaped is the word that stands for any letter written as its number.
const escaped = `\u`

func countWords(text string) map[string]int {
	counts := map[string]int{}
	for word := range words(text) {
		counts[word]++
	}
	return counts
}

// words yields the words of a text in lower case, the same whether or not it has been escaped. A letter beyond ASCII is
// a word by itself.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := strings.ToLower(text); rest != ""; {
			r, n := utf8.DecodeRuneInString(rest)
			word := ""
			switch {
			case strings.HasPrefix(rest, escaped):
				word, n = escaped, min(len(`\u0000`), len(rest))
			case strings.HasPrefix(rest, `\x`):
				n = min(len(`\x00`), len(rest))
			case r == '\\' && len(rest) > 1 && strings.IndexByte("bfnrt", rest[1]) >= 0:
				n = 2
			case isWordByte(rest[0]):
				for n < len(rest) && isWordByte(rest[n]) {
					n++
				}
				word = rest[:n]
			case unicode.IsLetter(r):
				word = rest[:n]
			}
			if word != "" && !yield(word) {
				return
			}
			rest = rest[n:]
		}
	}
}
