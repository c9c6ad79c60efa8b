package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A jsonReader turns valid JSON text into nodes, each of which knows its line and its path.
type jsonReader struct {
	text    string
	tokens  *json.Decoder
	at      place // of the last token
	scanned int   // the bytes whose lines at has counted
	values  int
}

// readJSON parses text, which starts at origin, as one JSON value.
func readJSON(origin place, text string) (*node, error) {
	r := &jsonReader{text: plainSpacing(text), at: origin}
	if strings.TrimSpace(r.text) == "" {
		return nil, origin.errorf("", "the file is empty; write {} for no settings")
	}
	// Unlike the stream of tokens, a whole pass locates every syntax error and notices text after the value.
	if err := json.Unmarshal([]byte(r.text), new(json.RawMessage)); err != nil {
		return nil, r.syntaxError(err)
	}
	r.tokens = json.NewDecoder(strings.NewReader(r.text))
	r.tokens.UseNumber()
	return r.value("", 0)
}

func (r *jsonReader) syntaxError(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		r.advance(min(max(0, int(syntax.Offset)-1), len(r.text)))
	}
	before, rest := strings.TrimSpace(r.text[:r.scanned]), strings.TrimSpace(r.text[r.scanned:])
	switch {
	case strings.IndexAny(rest, "/#") == 0:
		return r.at.errorf("", "JSON has no comments; remove this one")
	case strings.IndexAny(rest, "}]") == 0 && strings.HasSuffix(before, ","):
		return r.at.errorf("", "JSON allows no comma before %c; remove it", rest[0])
	}
	return r.at.errorf("", "invalid JSON: %.120v; check the commas, quotes and braces here", err)
}

func (r *jsonReader) advance(offset int) {
	r.at.line += strings.Count(r.text[r.scanned:offset], "\n")
	r.scanned = offset
}

func (r *jsonReader) next() (json.Token, error) {
	token, err := r.tokens.Token()
	if err != nil {
		return nil, r.at.errorf("", "invalid JSON: %w", err)
	}
	r.advance(int(r.tokens.InputOffset()))
	return token, nil
}

func (r *jsonReader) placeOf(path string) place {
	at := r.at
	at.key = path
	return at
}

// value reads the value at path, which lies inside depth others.
func (r *jsonReader) value(path string, depth int) (*node, error) {
	token, err := r.next()
	if err != nil {
		return nil, err
	}
	r.values++
	if r.values > maxValues || depth > maxDepth {
		return nil, r.at.errorf("", "more than %d values or %d levels; is this a config?", maxValues, maxDepth)
	}
	n := &node{at: r.placeOf(path)}
	switch token {
	case nil:
		return n, nil
	case json.Delim('{'):
		n.shape = mapping
	case json.Delim('['):
		n.shape = list
	default:
		n.shape, n.text = scalar, fmt.Sprint(token)
		return n, nil
	}
	for r.tokens.More() {
		if err := r.member(n, depth+1); err != nil {
			return nil, err
		}
	}
	_, err = r.next()
	return n, err
}

// member reads the next item or entry of parent.
func (r *jsonReader) member(parent *node, depth int) error {
	if parent.shape == list {
		item, err := r.value(parent.at.key, depth)
		parent.items = append(parent.items, item)
		return err
	}
	token, err := r.next()
	if err != nil {
		return err
	}
	e := entry{name: fmt.Sprint(token)}
	e.at = r.placeOf(nested(parent.at.key, printable(e.name)))
	e.value, err = r.value(e.at.key, depth)
	parent.entries = append(parent.entries, e)
	return err
}
