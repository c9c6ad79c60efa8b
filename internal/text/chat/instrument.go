package chat

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxTagWords bounds how deep the engine's parser recurses.
const maxTagWords = 4096

var (
	// tagOpener matches the start of a tag with its white space control.
	tagOpener = regexp.MustCompile(`\{[{%#][-+]?`)
	rawEnd    = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	// tagWord matches a string, a name or any one character, with the white space before it.
	tagWord = regexp.MustCompile(`^(?s)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\pL\pN_]+|.)`)
)

// instrument rewrites a template so that it reports to a meter, with no change to its output or its line numbers.
func instrument(text string) (string, error) {
	var w rewriter
	for {
		at := tagOpener.FindStringIndex(text)
		if at == nil {
			break
		}
		kind := text[at[0]+1]
		text = w.copy(text, at[1])
		if kind == '#' {
			end, _ := firstOf(text, []string{"#}"})
			text = w.copy(text, end)
			continue
		}
		t, rest, closed := readTag(text, kind)
		switch {
		case !closed:
			return "", fmt.Errorf("the tag with %.40q is not closed", text)
		case len(t) == 0 || t.word(len(t)-1) == "=":
			return "", fmt.Errorf("the tag with %.40q lacks an expression", text)
		case len(t) > maxTagWords:
			return "", fmt.Errorf("a tag is longer than the limit of %d words", maxTagWords)
		}
		if err := t.guardNames(); err != nil {
			return "", err
		}
		text = rest
		if kind == '{' {
			w.parts = append(w.parts, " ("+t.String()+")|"+meterValue)
			continue
		}
		w.statement(t, len(rest))
		if t.word(0) == "raw" {
			if end := rawEnd.FindStringIndex(text); end != nil {
				text = w.copy(text, end[1])
			}
		}
	}
	return strings.Join(w.parts, "") + text, nil
}

// A rewriter collects an instrumented template.
type rewriter struct {
	parts []string
	open  []body
}

// A body is that of a loop or macro whose end has not been read.
type body struct {
	length int // the index of the part that is to state its length
	rest   int // the bytes from its start to the end of the template
}

// copy takes the first n bytes of text as they are and returns the others.
func (w *rewriter) copy(text string, n int) string {
	w.parts = append(w.parts, text[:n])
	return text[n:]
}

// statement makes a statement report the value that it sets or the body that it enters. rest bytes follow it.
func (w *rewriter) statement(t tag, rest int) {
	switch keyword, equals := t.word(0), t.index("="); {
	case keyword == "set" && equals > 0:
		owner := ""
		if t.word(2) == "." {
			owner = t.word(1)
		}
		w.parts = append(w.parts, fmt.Sprintf("%s (%s)|%s(%s)", t[:equals+1], t[equals+1:], meterValue, owner))
	case keyword == "for" || keyword == "macro" || keyword == "call":
		// The tag's own closer ends the endif, so it trims the same white space.
		w.parts = append(w.parts, t.String()+" %}{% if "+meterStep+"(", "0", t.boundNames()+") %}{% endif")
		w.open = append(w.open, body{len(w.parts) - 2, rest})
	case len(w.open) > 0 && (keyword == "endfor" || keyword == "endmacro" || keyword == "endcall"):
		last := w.open[len(w.open)-1]
		w.parts[last.length], w.open = strconv.Itoa(last.rest-rest), w.open[:len(w.open)-1]
		fallthrough
	default:
		w.parts = append(w.parts, t.String())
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

func (t tag) String() string { return strings.Join(t, "") }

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
		case (before == "|" || before == "filter" && i == 1) && slices.Contains(growingFilters(), name),
			before == "." && slices.Contains([]string{"append", "insert", "pop", "update"}, name):
			t[i] = strings.Replace(t[i], name, reserved+name, 1)
		}
	}
	return nil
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
			depth--
			if depth < wanted {
				return list
			}
		case depth == wanted && (before == "for" || before == "(" || before == ",") && word != "*":
			list += ", " + word
		}
	}
	return list
}
