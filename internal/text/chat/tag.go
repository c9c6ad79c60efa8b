package chat

import (
	"regexp"
	"strings"
)

// tagWord matches a string, a number, a name, an operator or any one character, with the white space before it.
var tagWord = regexp.MustCompile(`^(?s)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` +
	`\d+(?:\.\d+)?(?:[eE][-+]?\d*)?|\w+|\*\*|//|[=!<>]=|.)`)

// A tag is the words inside {{ }} or {% %}, each with the white space before it.
type tag []string

// readTag returns a tag's words and the text from its closer on.
func readTag(text string, kind byte) (t tag, rest string, closed bool) {
	closer := "%}"
	if kind == '{' {
		closer = "}}"
	}
	for depth := 0; text != ""; {
		word := tagWord.FindString(text)
		next := strings.TrimSpace(word)
		ahead := text[len(word)-len(next):]
		if next == "-" || next == "+" {
			ahead = ahead[1:]
		}
		switch {
		case depth == 0 && strings.HasPrefix(ahead, closer):
			return t, text, true
		case next == "(" || next == "[" || next == "{":
			depth++
		case next == ")" || next == "]" || next == "}":
			depth--
		}
		t, text = append(t, word), text[len(word):]
	}
	return nil, "", false
}

func (t tag) String() string { return strings.Join(t, "") }

// word returns the word at an index, or "".
func (t tag) word(i int) string {
	if i < 0 || i >= len(t) {
		return ""
	}
	return strings.TrimSpace(t[i])
}

// bytes returns about how much memory the lists, dicts and variables that a tag spells out take.
func (t tag) bytes() (n int) {
	for i := range t {
		switch t.word(i) {
		case ",", "[", "=":
			n += 2 * itemBytes
		case "{", "macro", "call":
			n += 2 * dictBytes
		}
	}
	return n
}

func isString(word string) bool { return len(word) > 1 && (word[0] == '"' || word[0] == '\'') }

func isNumber(word string) bool { return word != "" && '0' <= word[0] && word[0] <= '9' }

func isName(word string) bool { return word != "" && isWordByte(word[0]) && !isNumber(word) }

func isWordByte(b byte) bool {
	return b == '_' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
}
