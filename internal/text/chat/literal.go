package chat

import (
	"encoding/json/jsontext"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// readLiteral reads the value that a text starts with, in JSON, in Python's notation, or with bare keys. A quote that is
// not empty also stands around texts, in which nothing is then escaped.
func readLiteral(text, quote string) (v jinja.Value, rest string, ok bool) {
	r := literalReader{text, quote}
	v, ok = r.value(0)
	return v, r.rest, ok
}

type literalReader struct{ rest, quote string }

// take passes over a prefix and the space before it, if the prefix is there.
func (r *literalReader) take(prefix string) bool {
	rest, found := strings.CutPrefix(trimLeft(r.rest), prefix)
	if found {
		r.rest = rest
	}
	return found
}

func trimLeft(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

func (r *literalReader) value(depth int) (jinja.Value, bool) {
	switch {
	case depth > maxNesting:
		return jinja.None(), false
	case r.startsText():
		text, ok := r.text()
		return jinja.NewString(text), ok
	case r.take("["):
		var items []jinja.Value
		ok := r.members("]", func() bool {
			item, ok := r.value(depth + 1)
			items = append(items, item)
			return ok
		})
		return listOf(items...), ok
	case r.take("{"):
		object := jinja.NewDict()
		return object, r.members("}", func() bool { return r.pair(object, depth+1) })
	}
	switch word := r.word(); word {
	case "true", "True", "false", "False":
		return jinja.NewBool(strings.EqualFold(word, "true")), true
	case "null", "None":
		return jinja.None(), true
	default:
		number, err := parseNumber(word)
		infinite := number.IsFloat() && math.IsInf(number.AsFloat(), 0)
		return number, err == nil && jsontext.Value(word).IsValid() && !infinite
	}
}

// members reads what commas part, up to a closing bracket.
func (r *literalReader) members(closing string, read func() bool) bool {
	for !r.take(closing) {
		if !read() {
			return false
		}
		if !r.take(",") {
			return r.take(closing)
		}
	}
	return true
}

func (r *literalReader) pair(object jinja.Value, depth int) (ok bool) {
	var key string
	if r.startsText() {
		key, ok = r.text()
	} else {
		key = r.word()
		ok = key != ""
	}
	if !ok || !r.take(":") {
		return false
	}
	value, ok := r.value(depth)
	object.AsDict().Set(key, value)
	return ok
}

func (r *literalReader) word() string {
	text := trimLeft(r.rest)
	r.rest = strings.TrimLeftFunc(text, inWord)
	return text[:len(text)-len(r.rest)]
}

// inWord reports whether a character can be part of a name or a number.
func inWord(c rune) bool {
	return unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune("_-+.$", c)
}

func (r *literalReader) startsText() bool {
	text := trimLeft(r.rest)
	return strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'") || r.quote != "" && strings.HasPrefix(text, r.quote)
}

func (r *literalReader) text() (text string, ok bool) {
	if r.quote != "" && r.take(r.quote) {
		text, r.rest, ok = strings.Cut(r.rest, r.quote)
		return text, ok
	}
	rest := trimLeft(r.rest)
	mark := rest[0]
	for end := 1; end < len(rest); end++ {
		switch rest[end] {
		case '\\':
			end++
		case mark:
			r.rest = rest[end+1:]
			return unescape(rest[:end+1])
		}
	}
	return "", false
}

// unescape returns what is between quotation marks. Python's text may have line breaks and other escapes than JSON's.
func unescape(quoted string) (string, bool) {
	if text, err := jsontext.AppendUnquote(nil, quoted); err == nil {
		return string(text), true
	}
	var text strings.Builder
	for rest := quoted[1 : len(quoted)-1]; rest != ""; {
		if strings.HasPrefix(rest, `\'`) || strings.HasPrefix(rest, `\"`) || strings.HasPrefix(rest, `\/`) {
			rest = rest[1:]
		}
		c, _, tail, err := strconv.UnquoteChar(rest, 0)
		if err != nil {
			return "", false
		}
		text.WriteRune(c)
		rest = tail
	}
	return text.String(), true
}
