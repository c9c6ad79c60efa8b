package pyjson

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"

	"github.com/shoal/shoal/internal/base/textfile"
)

const maxFileBytes = 128 << 20

// ErrNotObject is matched by the error for a text that is not a JSON object.
var ErrNotObject = errors.New("not a JSON object")

// An Object is a file of settings, whose fields keep their text until they are set.
type Object map[string]jsontext.Value

// Read returns nil for a file that does not exist.
func Read(path string) (Object, error) {
	text, err := textfile.Read(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	file, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; restore the file", path, err)
	}
	return file, nil
}

// Parse returns the object that text holds.
func Parse(text []byte) (Object, error) {
	var file Object
	if err := Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrNotObject, err)
	}
	return file, nil
}

// Get returns a field, or the zero value if it is missing or of another type.
func Get[T any](o Object, field string) (value T) {
	if json.Unmarshal(o[field], &value, Lenient) != nil {
		return *new(T)
	}
	return value
}

// Has reports whether a field has a value other than null.
func (o Object) Has(field string) bool { return o[field] != nil && o[field].Kind() != 'n' }

// Set gives a field a value, which must be made of strings, finite numbers or decoded JSON.
func (o Object) Set(field string, value any) { o[field] = encode(value) }

// Text lays the object out as transformers does: sorted, and indented by two spaces.
func (o Object) Text() []byte { return append(encode(o), '\n') }

func encode(value any) []byte {
	text, _ := json.Marshal(value, Lenient, json.Deterministic(true), jsontext.PreserveRawStrings(true),
		jsontext.WithIndent("  ")) // such values always encode
	return text
}
