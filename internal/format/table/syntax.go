package table

import (
	"bytes"
	"regexp"
)

const (
	jsonSpace = " \t\r\n"
	// adviceBytes is how much text after a mistake is enough to recognise it.
	adviceBytes = 64
)

// mistakes are the usual ways in which text that was typed or printed falls short of JSON. Each is known by the text
// from where the decoder stopped, and by whether that is within a string.
var mistakes = []struct {
	inString bool
	pattern  *regexp.Regexp
	advice   string
}{
	{true, regexp.MustCompile(`^[\r\n]`),
		`a string runs past the end of its line; close it, or write the line break as \n`},
	{true, regexp.MustCompile(`^[\x00-\x1f]`),
		`a string holds a raw tab or other control character; write a tab as \t`},
	{true, regexp.MustCompile(`^\\`), `a string has a backslash that starts no JSON escape; write a backslash as \\`},
	{false, regexp.MustCompile(`^(?:[bu]?'|True|False|None|nan\b|-?inf\b|array\()`),
		"single quotes, True, False, None and nan are how Python prints a value; write the rows with json.dumps"},
	{false, regexp.MustCompile(`^(?://|/\*|#)`), "JSON has no comments; remove this one"},
	{false, regexp.MustCompile(`^[“”„‘’]`),
		`a curly quote stands where JSON needs a straight one; replace it with "`},
	{false, regexp.MustCompile("^```"), "a Markdown code fence is not JSON; remove it"},
	{false, regexp.MustCompile(`^,\s*[\]}]`), "a comma follows the last item; remove the trailing comma"},
	{false, regexp.MustCompile(`^\w+\s*:`), "a name has no quotes; put it in double quotes"},
}

// adviseOn says what is wrong with a row's text, in which the decoder stopped at offset.
func adviseOn(row []byte, offset int) string {
	inString := endsInString(row[:offset])
	if !inString {
		offset = startOfToken(row, offset)
	}
	for _, m := range mistakes {
		if m.inString == inString && m.pattern.Match(row[offset:]) {
			return m.advice
		}
	}
	return "look for a stray or missing comma, quote or bracket"
}

func endsInString(text []byte) (inString bool) {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			inString = !inString
		case '\\':
			i++
		}
	}
	return inString
}

// startOfToken goes back from offset to the start of a word, or to the comma before a closing bracket.
func startOfToken(row []byte, offset int) int {
	before := bytes.TrimRight(row[:offset], jsonSpace)
	if closes := bytes.IndexAny(row[offset:], "]}") == 0; closes && bytes.HasSuffix(before, []byte(",")) {
		return len(before) - 1
	}
	return len(bytes.TrimRightFunc(row[:offset], func(r rune) bool { return r == '-' || 'a' <= r && r <= 'z' }))
}
