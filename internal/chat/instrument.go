package chat

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// tagOpener matches the start of a tag with its white space control.
	tagOpener = regexp.MustCompile(`\{[{%#][-+]?`)
	rawEnd    = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	// tagWord matches a string, a name or any one character, with the white space before it.
	tagWord = regexp.MustCompile(`^(?s)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\pL\pN_]+|.)`)
)

// instrument rewrites a template so that it reports to a meter, with no change to its output or its line numbers.
func instrument(text string) (string, error) {
	var out strings.Builder
	for {
		at := tagOpener.FindStringIndex(text)
		if at == nil {
			return out.String() + text, nil
		}
		kind := text[at[0]+1]
		out.WriteString(text[:at[1]])
		text = text[at[1]:]
		if kind == '#' {
			n, _ := firstOf(text, []string{"#}"})
			out.WriteString(text[:n])
			text = text[n:]
			continue
		}
		t, rest, closed := readTag(text, kind)
		if !closed {
			return out.String() + text, nil // The engine says what is wrong.
		}
		if err := t.guardNames(); err != nil {
			return "", err
		}
		out.WriteString(t.metered(kind, len(rest)))
		if text = rest; kind == '%' && t.word(0) == "raw" {
			if end := rawEnd.FindStringIndex(text); end != nil {
				out.WriteString(text[:end[1]])
				text = text[end[1]:]
			}
		}
	}
}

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

// word returns the word at an index, or "".
func (t tag) word(i int) string {
	if i < 0 || i >= len(t) {
		return ""
	}
	return strings.TrimSpace(t[i])
}

func (t tag) index(word string) int {
	return slices.IndexFunc(t, func(w string) bool { return strings.TrimSpace(w) == word })
}

// guardNames sends growing filters through the meter, and hides the methods that transformers' sandbox forbids.
func (t tag) guardNames() error {
	for i := range t {
		switch name, before := t.word(i), t.word(i-1); {
		case strings.HasPrefix(name, reserved):
			return fmt.Errorf("the name %.40s is reserved", name)
		case before == "." && name == "replace" && t.word(i+1) == "(":
			t[i-1], t[i] = "|", reserved+name
		case before == "|" && slices.Contains(growingFilters(), name),
			before == "." && slices.Contains([]string{"append", "insert", "pop", "update"}, name):
			t[i] = reserved + name
		}
	}
	return nil
}

// metered returns a tag that reports the values it makes and the bodies it enters.
func (t tag) metered(kind byte, rest int) string {
	join := func(words tag) string { return strings.Join(words, "") }
	if kind == '{' {
		return " (" + join(t) + ")|" + meterValue
	}
	switch t.word(0) {
	case "set":
		if i := t.index("="); i > 0 {
			owner := ""
			if t.word(2) == "." {
				owner = t.word(1)
			}
			return fmt.Sprintf("%s (%s)|%s(%s)", join(t[:i+1]), join(t[i+1:]), meterValue, owner)
		}
	case "for", "macro", "call":
		return fmt.Sprintf("%s %%}{%% if %s(%d%s) %%}{%% endif", join(t), meterStep, rest, t.boundNames())
	}
	return join(t)
}

// boundNames returns the variables of a loop or the parameters of a macro, each after a comma.
func (t tag) boundNames() (list string) {
	depth, wanted := 0, 1
	if t.word(0) == "for" {
		t, wanted = t[:max(t.index("in"), 0)], 0
	}
	for i := range t {
		switch word, before := t.word(i), t.word(i-1); {
		case word == "(" || word == "[" || word == "{":
			depth++
		case word == ")" || word == "]" || word == "}":
			if depth--; depth < wanted {
				return list
			}
		case depth == wanted && (before == "for" || before == "(" || before == ",") && word != "*":
			list += ", " + word
		}
	}
	return list
}
