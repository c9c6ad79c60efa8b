package chat

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"
)

// maxNesting bounds how deep a row, or a value that a template builds, may nest.
const maxNesting = 128

// parseJSON reads a value as Python would: keys keep their order, and 1 is not 1.0.
func parseJSON(text []byte) (jinja.Value, error) { return parseWhole(text, parseValue) }

// parseWhole reads a text that must hold one value and nothing more.
func parseWhole(text []byte, parse func(*jsontext.Decoder) (jinja.Value, error)) (jinja.Value, error) {
	d := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
	v, err := parse(d)
	if err == nil {
		_, err = d.ReadToken()
		if errors.Is(err, io.EOF) {
			return v, nil
		}
		err = errors.New("more follows the first value")
	}
	return v, invalidJSON(err)
}

func invalidJSON(err error) error {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = e.Err
	}
	return fmt.Errorf("not valid JSON (%w)", err)
}

// jsonFilter is the engine's tojson, which writes JSON as Python does.
var jsonFilter = sync.OnceValue(func() *jinja.Callable {
	filter, _ := evaluate(reserved+"filter_tojson", keywords{}) // The expression is valid.
	return filter.AsCallable()
})

// toJSON returns the JSON of a value from a row.
func toJSON(v jinja.Value) string {
	text, _ := jsonFilter().Fn(arguments{v}, nil) // Only a value that contains itself has none.
	return text.AsString()
}

func parseValue(d *jsontext.Decoder) (jinja.Value, error) {
	t, err := d.ReadToken()
	if err != nil {
		return jinja.None(), err
	}
	switch t.Kind() {
	case '{', '[':
		return parseMembers(d, t.Kind())
	case '"':
		return jinja.NewString(t.String()), nil
	case '0':
		return parseNumber(t.String())
	case 'n':
		return jinja.None(), nil
	}
	return jinja.NewBool(t.Bool()), nil
}

func parseNumber(text string) (jinja.Value, error) {
	if strings.ContainsAny(text, ".eE") {
		f, _ := strconv.ParseFloat(text, 64) // Out of range it is infinite, as in Python.
		return jinja.NewFloat(f), nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		err = fmt.Errorf("%.40s does not fit in 64 bits; put it in quotes", text)
	}
	return jinja.NewInt(n), err
}

// parseMembers reads the rest of an object or an array.
func parseMembers(d *jsontext.Decoder, kind jsontext.Kind) (jinja.Value, error) {
	if d.StackDepth() > maxNesting {
		return jinja.None(), fmt.Errorf("nested deeper than the limit of %d", maxNesting)
	}
	var items []jinja.Value
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		item, err := parseValue(d)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := d.ReadToken(); err != nil || kind == '[' {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for pair := range slices.Chunk(items, 2) {
		object.AsDict().Set(pair[0].AsString(), pair[1])
	}
	return object, nil
}

// unquoted returns the value in a string of JSON, or v itself if it is no string. A blank string is null.
func unquoted(v jinja.Value) (jinja.Value, error) {
	switch {
	case !v.IsString():
		return v, nil
	case strings.TrimSpace(v.AsString()) == "":
		return jinja.None(), nil
	}
	return parseJSON([]byte(v.AsString()))
}

// get returns the value of a key, or null if there is none or v is no object.
func get(v jinja.Value, key string) jinja.Value {
	if v.IsDict() {
		if found, ok := v.AsDict().Get(key); ok {
			return found
		}
	}
	return jinja.None()
}

// with returns a copy of an object in which key has a value.
func with(object jinja.Value, key string, value jinja.Value) jinja.Value {
	out := without(object)
	out.AsDict().Set(key, value)
	return out
}

// without returns a copy of an object that lacks some keys.
func without(object jinja.Value, keys ...string) jinja.Value {
	out := jinja.NewDict()
	from, to := object.AsDict(), out.AsDict()
	to.Keys = slices.DeleteFunc(slices.Clone(from.Keys), func(key string) bool { return slices.Contains(keys, key) })
	to.Data = maps.Clone(from.Data)
	for _, key := range keys {
		delete(to.Data, key)
	}
	return out
}

// objectOf returns an object of one key.
func objectOf(key string, value jinja.Value) jinja.Value { return with(jinja.NewDict(), key, value) }

func listOf(items ...jinja.Value) jinja.Value { return jinja.NewList(items) }
