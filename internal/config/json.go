package config

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"strings"

	"github.com/shoal/shoal/internal/format/pyjson"
)

// A jsonReader turns valid JSON text into nodes, each of which knows its line and its path.
type jsonReader struct {
	*jsontext.Decoder
	text   string
	origin place
	values int
}

// readJSON parses text, which starts at origin, as one JSON value.
func readJSON(origin place, text string) (*node, error) {
	text = plainSpacing(text)
	if strings.TrimSpace(text) == "" {
		return nil, origin.errorf("", "the file is empty; write {} for no settings")
	}
	// A repeated name is reported later, with both its lines.
	r := &jsonReader{Decoder: jsontext.NewDecoder(strings.NewReader(text), pyjson.Lenient), text: text, origin: origin}
	// Unlike the stream of tokens, a whole pass notices text after the value.
	syntax, ok := errors.AsType[*jsontext.SyntacticError](json.Unmarshal([]byte(text), new(jsontext.Value), pyjson.Lenient))
	if !ok {
		return r.value("")
	}
	// At a comma, the fault may lie in what follows it.
	rest := strings.TrimLeft(strings.TrimPrefix(text[syntax.ByteOffset:], ","), " \t\n")
	at := r.placeAt(int64(len(text)-len(rest)), "")
	switch {
	case strings.IndexAny(rest, "/#") == 0:
		return nil, at.errorf("", "JSON has no comments; remove this one")
	case strings.IndexAny(rest, "}]") == 0 && strings.HasSuffix(strings.TrimSpace(text[:len(text)-len(rest)]), ","):
		return nil, at.errorf("", "JSON allows no comma before %c; remove it", rest[0])
	}
	return nil, at.errorf("", "invalid JSON: %.120v; check the commas, quotes and braces here", syntax.Err)
}

func (r *jsonReader) placeAt(offset int64, path string) place {
	at := r.origin
	at.line += strings.Count(r.text[:offset], "\n")
	at.key = path
	return at
}

// value reads the value at path. The text is valid, so no token is an error.
func (r *jsonReader) value(path string) (*node, error) {
	depth := r.StackDepth()
	token, _ := r.ReadToken()
	r.values++
	if r.values > maxValues || depth > maxDepth {
		return nil, r.placeAt(r.InputOffset(), "").errorf("", "more than %d values or %d levels; is this a config?",
			maxValues, maxDepth)
	}
	n := &node{at: r.placeAt(r.InputOffset(), path)}
	switch token.Kind() {
	case 'n':
		return n, nil
	case '{':
		n.shape = mapping
	case '[':
		n.shape = list
	default:
		n.shape, n.text = scalar, token.String()
		return n, nil
	}
	for r.PeekKind() != '}' && r.PeekKind() != ']' {
		if err := r.member(n); err != nil {
			return nil, err
		}
	}
	_, err := r.ReadToken()
	return n, err
}

// member reads the next item or entry of parent.
func (r *jsonReader) member(parent *node) error {
	if parent.shape == list {
		item, err := r.value(parent.at.key)
		parent.items = append(parent.items, item)
		return err
	}
	token, _ := r.ReadToken()
	name := token.String()
	at := r.placeAt(r.InputOffset(), nested(parent.at.key, printable(name)))
	value, err := r.value(at.key)
	parent.entries = append(parent.entries, entry{name, at, value})
	return err
}
