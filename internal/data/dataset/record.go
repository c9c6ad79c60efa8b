package dataset

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/format/table"
)

// A record is one object of a data set, split into columns. Its buffers are reused from one object to the next.
type record struct {
	object   []byte
	columns  []column
	input    bytes.Buffer
	decoder  jsontext.Decoder
	unquoted []byte
}

type column struct {
	name  []byte
	value jsontext.Value
}

// is reports whether the column has that name, but for case and outer spaces.
func (c column) is(name string) bool {
	return len(c.name) >= len(name) && bytes.EqualFold(bytes.TrimSpace(c.name), []byte(name))
}

// parse splits a JSON object. The record refers to object until the next call.
func (r *record) parse(object []byte) error {
	r.object, r.columns = object, r.columns[:0]
	r.input = *bytes.NewBuffer(object) // A decoder reads a bytes.Buffer in place.
	r.decoder.Reset(&r.input, jsontext.AllowDuplicateNames(true))
	if _, err := r.decoder.ReadToken(); err != nil {
		return err
	}
	next := func() (jsontext.Value, error) {
		v, err := r.decoder.ReadValue()
		end := int(r.decoder.InputOffset())
		return object[end-len(v) : end], err
	}
	for r.decoder.PeekKind() != '}' {
		name, err := next()
		if err != nil {
			return err
		}
		value, err := next()
		if err != nil {
			return err
		}
		if bytes.IndexByte(name, '\\') < 0 {
			name = name[1 : len(name)-1]
		} else {
			name, _ = jsontext.AppendUnquote(nil, name) // The decoder has checked it.
		}
		r.columns = append(r.columns, column{name, value})
	}
	return nil
}

// find returns a column's value, or nil. Failing an exact match it disregards case and outer spaces, so that an
// optional column headed "Input" is not silently left out.
func (r *record) find(name string) jsontext.Value {
	var similar jsontext.Value
	for i := len(r.columns) - 1; i >= 0; i-- { // The last of two equal names wins, as in Python.
		c := &r.columns[i]
		if string(c.name) == name {
			return c.value
		}
		if c.is(name) {
			similar = c.value
		}
	}
	return similar
}

// respelt returns the object, with a copy under its exact name of each of the named columns that has only a similar one.
func (r *record) respelt(names ...string) []byte {
	object := r.object
	for _, name := range names {
		exact := slices.ContainsFunc(r.columns, func(c column) bool { return string(c.name) == name })
		if value := r.find(name); value != nil && !exact {
			key, _ := jsontext.AppendQuote([]byte{'{'}, name) // It equals a valid name but for case.
			object = slices.Concat(key, []byte{':'}, value, []byte{','}, object[1:])
		}
	}
	return object
}

// has reports whether a column is there and not null.
func (r *record) has(name string) bool {
	v := r.find(name)
	return v != nil && v.Kind() != 'n'
}

func (r *record) hasAny(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return r.find(name) != nil })
}

// remove takes the named columns out of the record, and describes those that held something.
func (r *record) remove(names []string) (removed []string) {
	if !r.hasAny(names) {
		return nil
	}
	for _, name := range names {
		if !isBlank(r.find(name)) {
			removed = append(removed, fmt.Sprintf("column %.40q", name))
		}
		r.columns = slices.DeleteFunc(r.columns, func(c column) bool { return c.is(name) })
	}
	members := make([][]byte, len(r.columns))
	for i, c := range r.columns {
		key, _ := jsontext.AppendQuote(nil, c.name) // The decoder has checked it.
		members[i] = slices.Concat(key, []byte{':'}, c.value)
	}
	r.object = slices.Concat([]byte{'{'}, bytes.Join(members, []byte{','}), []byte{'}'})
	return removed
}

// text returns a column of text. An absent or null one is empty, and a number reads as it is written.
func (r *record) text(name string) (string, error) {
	switch v := r.find(name); v.Kind() {
	case 0, 'n':
		return "", nil
	case '"':
		if bytes.IndexByte(v, '\\') < 0 {
			return string(v[1 : len(v)-1]), nil // The decoder has checked it.
		}
		var err error
		r.unquoted, err = jsontext.AppendUnquote(r.unquoted[:0], v)
		return string(r.unquoted), err
	case '0':
		return string(v), nil
	default:
		return "", fmt.Errorf("column %q must be text, not %s", name, table.Describe(v))
	}
}

// list returns a column that should hold a list. Since a CSV cell cannot, text that spells one in JSON counts too.
func (r *record) list(name string) jsontext.Value {
	v := r.find(name)
	if v.Kind() == '"' {
		text, _ := jsontext.AppendUnquote(nil, v) // The decoder has checked it.
		if inner := jsontext.Value(bytes.TrimSpace(text)); inner.Kind() == '[' && inner.IsValid() {
			return inner
		}
	}
	return v
}

// appendInts appends a column that lists whole numbers. An absent or null one is empty. A mask may list booleans.
func (r *record) appendInts(dst []int32, name string) ([]int32, error) {
	if !r.has(name) {
		return dst, nil
	}
	v := r.list(name)
	if v.Kind() != '[' {
		return nil, fmt.Errorf("column %q must be a list of whole numbers, not %s", name, table.Describe(v))
	}
	items := bytes.TrimSpace(v[1 : len(v)-1])
	// The JSON is valid, so up to the first item that is not a number, every comma ends an item.
	for len(items) > 0 {
		var item []byte
		item, items, _ = bytes.Cut(items, []byte{','})
		item = bytes.TrimSpace(item)
		x, err := strconv.ParseInt(string(bytes.TrimSuffix(item, []byte(".0"))), 10, 32) // Data frames write 7 as 7.0.
		switch {
		case err == nil:
		case strings.Contains(name, "mask") && string(item) == "true":
			x = 1
		case strings.Contains(name, "mask") && string(item) == "false":
			x = 0
		default:
			return nil, fmt.Errorf("column %q must list whole numbers that fit 32 bits, but has %s",
				name, table.Describe(item))
		}
		dst = append(dst, int32(x))
	}
	return dst, nil
}
