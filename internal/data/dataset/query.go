package dataset

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"
)

// A Query is a row as a model is asked it.
type Query struct {
	IDs []int32 `json:",omitempty"` // of the prompt
	// Prompt is JSON: a text, or a list of messages.
	Prompt jsontext.Value
	// Columns is a JSON object with all of the row's columns but prompt.
	Columns jsontext.Value
	// Expected is the row's own answer without the tokens that end it. It is empty if the row has none.
	Expected string
	// Continues says that an answer goes on with the prompt's text, so a space at its start counts.
	Continues bool
	// Place names the file, and the line or row.
	Place string `json:"-"`
}

// IsChat reports whether the prompt is a list of messages.
func (q Query) IsChat() bool { return q.Prompt.Kind() == '[' }

// Query returns row i as a question. Every row of the kind [Prompts] is one. Any other row is one if it has an answer, and
// the spec asked for it.
func (r Rows) Query(i int) (q Query, ok bool) {
	text, place, _ := bytes.Cut(r.store.note(r.stored(i)), []byte{'\n'})
	if json.Unmarshal(text, &q, asWritten) != nil {
		return Query{}, false
	}
	if r.store.Kind == Prompts {
		q.IDs, _ = r.Row(i)
	}
	q.Place = string(place)
	return q, true
}

// Queries yields the index of each row that is a question, in order, without reading it.
func (r Rows) Queries(yield func(i int) bool) {
	for i := range r.n {
		if r.store.noteBytes(r.stored(i)) > 0 && !yield(i) {
			return
		}
	}
}

// asWritten passes on whatever a row's reader has let through.
var asWritten = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// A note is how a store holds a query: a line of JSON, and then its place.
type note []byte

// content leaves out the place, so that it does not depend on the names of files.
func (n note) content() []byte {
	text, _, _ := bytes.Cut(n, []byte{'\n'})
	return text
}

// ask makes the next row that is added a question. One that stands for a supervised row needs an answer, and room for it.
func (c *converter) ask(q Query) error {
	if c.spec.Kind != Prompts && (strings.TrimSpace(q.Expected) == "" || len(q.IDs) == 0 || len(q.IDs) >= c.spec.SequenceLen) {
		return nil
	}
	c.prompt, q.Columns = slices.Clone(q.IDs), c.otherColumns()
	if c.spec.Kind == Prompts {
		q.IDs = nil // They are the row.
	}
	text, err := json.Marshal(q, asWritten)
	c.note = slices.Concat(text, []byte{'\n'}, []byte(c.place.String()))
	return err
}

// otherColumns returns an object with all columns but the prompt. The last of two equal names wins, as in Python.
func (r *record) otherColumns() jsontext.Value {
	columns := make(map[string]jsontext.Value, len(r.columns))
	for _, c := range r.columns {
		columns[string(c.name)] = c.value
	}
	delete(columns, promptColumn)
	object, _ := json.Marshal(columns, asWritten, json.Deterministic(true)) // The decoder has checked them.
	return object
}

func quoted(text string) jsontext.Value {
	value, _ := jsontext.AppendQuote(nil, text) // It replaces what is not UTF-8.
	return value
}
