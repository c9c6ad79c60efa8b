// Package pyjson reads JSON as Python's json module does, which accepts more than the standard allows: a repeated name,
// half of a surrogate pair, NaN and the infinities. It also edits the JSON files that lie beside a model.
package pyjson

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"

	"golang.org/x/text/transform"
)

// Lenient lets the last of two equal names win, and takes half of a surrogate pair for U+FFFD.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Unmarshal decodes a file of settings, which it mends if it must.
func Unmarshal(text []byte, value any) error {
	err := json.Unmarshal(text, value, Lenient)
	if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return json.Unmarshal(Mend(text), value, Lenient)
	}
	return err
}

// Mend makes standard JSON of a file of settings, which keep their values for whoever reads them next. An infinity
// becomes a number too large for a float, and NaN becomes the object that transformers writes for it.
func Mend(text []byte) []byte {
	m := &mender{spellings: [...]string{`{"__float__":"NaN"}`, "1e999", "-1e999"}}
	text, _, _ = transform.Bytes(m, text) // A mender never fails.
	return text
}

// MendRows makes standard JSON of rows of data. There NaN and the infinities stand for missing values, and become null.
func MendRows(r io.Reader) io.Reader {
	return transform.NewReader(r, &mender{spellings: [...]string{"null", "null", "null"}})
}
