package table

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/pyjson"
)

var errNotJSON = errors.New("JSON rows start with { or [, with no comment or title above them; " +
	"for another format set ds_type to csv, tsv, text or parquet")

// A jsonReader streams the objects of a JSON array or of JSON Lines, whichever the text turns out to be.
type jsonReader struct {
	input   meter
	decoder *jsontext.Decoder
	dialect Dialect
	object  []byte
	mending bool // the text passes through pyjson

	inField, hadField bool // the decoder is, or has been, in the list of the dialect's field
}

func newJSONReader(r io.Reader, d Dialect) *jsonReader {
	j := &jsonReader{input: meter{r: r}, dialect: d}
	if d.Field != "" { // startMending could not find its way back into the other fields.
		j.input.r, j.mending = pyjson.MendRows(r), true
	}
	j.decoder = jsontext.NewDecoder(&j.input, jsontext.AllowDuplicateNames(true))
	return j
}

// startMending goes back to the start of a row that is not standard JSON, and reads on from there as Python would. Files
// without such a row are spared the cost of that.
func (j *jsonReader) startMending() {
	// The new decoder is led to the same place by tokens of one character each.
	lead := "{}"
	if j.decoder.StackDepth() > 0 {
		_, rows := j.decoder.StackIndex(1)
		lead = "[" + strings.Repeat("{}", int(min(rows, 1)))
	}
	unread := j.decoder.UnreadBuffer()
	rest := io.MultiReader(strings.NewReader(lead), bytes.NewReader(unread), j.input.r)
	j.input, j.mending = meter{r: pyjson.MendRows(rest), limit: maxRecordBytes, newlines: j.lineOf(unread) - 1}, true
	j.decoder = jsontext.NewDecoder(&j.input, jsontext.AllowDuplicateNames(true))
	for range lead {
		_, _ = j.decoder.ReadToken() // They are valid.
	}
}

// next returns the next object, which is valid until the next call, and the line it starts on. It ends with io.EOF.
func (j *jsonReader) next() (object []byte, line int, err error) {
	advance := j.passBrackets
	if j.dialect.Field != "" {
		advance = j.passOtherFields
	}
	if err := advance(); err != nil {
		return nil, 0, err
	}
	value, err := j.decoder.ReadValue()
	if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !j.mending {
		j.startMending()
		return j.next()
	}
	if err != nil {
		return nil, 0, j.explain(err)
	}
	line = j.lineOf(j.decoder.UnreadBuffer()) - bytes.Count(value, []byte{'\n'})
	if value.Kind() == '"' && j.dialect.Field != "" {
		j.object = append(append(openRecord(j.object, j.dialect), value...), '}')
		return j.object, line, nil
	}
	if value.Kind() != '{' {
		return nil, 0, fmt.Errorf(`line %d: a row must be an object such as {"text": "..."}, not %s`, line, Describe(value))
	}
	return value, line, nil
}

// peek returns the kind of the next token, and lets the decoder read as much from there as a record may take.
func (j *jsonReader) peek() jsontext.Kind {
	j.input.limit = j.decoder.InputOffset() + maxRecordBytes
	return j.decoder.PeekKind()
}

// passBrackets goes on to the next row of a file that has nothing else.
func (j *jsonReader) passBrackets() error {
	for {
		if kind := j.peek(); kind != ']' && (kind != '[' || j.decoder.StackDepth() > 0) {
			return j.checkStart()
		}
		if _, err := j.decoder.ReadToken(); err != nil {
			return j.explain(err)
		}
	}
}

// passOtherFields goes on to the next row of the list that the dialect's field holds. It goes token by token, since the
// other fields may be as large as that one.
func (j *jsonReader) passOtherFields() error {
	for !j.inField || j.peek() == ']' {
		j.peek()
		token, err := j.decoder.ReadToken()
		if errors.Is(err, io.EOF) && !j.hadField {
			return fmt.Errorf("the card's field is %q, but the file has no list of rows by that name; correct the card, "+
				"or load the file with the datasets library and save it with to_json", j.dialect.Field)
		} else if err != nil {
			return j.explain(err)
		}
		j.inField = token.Kind() == '[' && j.decoder.StackDepth() == 2 &&
			j.decoder.StackPointer().LastToken() == j.dialect.Field
		j.hadField = j.hadField || j.inField
	}
	return nil
}

// checkStart tells a file in some other format from one with a bad row.
func (j *jsonReader) checkStart() error {
	text := bytes.TrimLeft(j.decoder.UnreadBuffer(), jsonSpace)
	if j.decoder.InputOffset() > 0 || len(text) == 0 || text[0] == '{' {
		return nil
	}
	first, _, _ := bytes.Cut(text, []byte{'\n'})
	return fmt.Errorf("line %d: found %.24q, but %w", j.lineOf(text), first, errNotJSON)
}

// lineOf returns the line on which tail, the end of what the decoder has read ahead, starts.
func (j *jsonReader) lineOf(tail []byte) int {
	return 1 + j.input.newlines - bytes.Count(tail, []byte{'\n'})
}

// explain rewords a decoder's error in terms of lines.
func (j *jsonReader) explain(err error) error {
	unread := j.decoder.UnreadBuffer()
	line := j.lineOf(bytes.TrimLeft(unread, ", \t\r\n"))
	if encoding, ok := errors.AsType[*textfile.EncodingError](err); ok {
		return encoding
	}
	switch {
	case errors.Is(err, errTooLarge):
		return fmt.Errorf("line %d: %w", line, errTooLarge)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("line %d: the file ends in the middle of the JSON; was it cut short?", line)
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	offset := int(min(max(syntax.ByteOffset-j.decoder.InputOffset(), 0), int64(len(unread))))
	at := j.lineOf(unread[offset:])
	if j.decoder.StackDepth() == 0 && bytes.HasPrefix(bytes.TrimLeft(unread, jsonSpace), []byte(",")) {
		return fmt.Errorf("line %d: not valid JSON: a comma follows the row; "+
			"remove the comma after each row, or put [ ] around them all", at)
	}
	ahead, _ := io.ReadAll(io.LimitReader(j.input.r, adviceBytes)) // The decoder may have stopped within a word.
	err = fmt.Errorf("%w; %s", syntax.Err, adviseOn(slices.Concat(unread, ahead), offset))
	if at > line {
		return fmt.Errorf("line %d: the row that starts here is not valid JSON: on line %d, %w", line, at, err)
	}
	return fmt.Errorf("line %d: not valid JSON: %w", at, err)
}

// A meter counts the lines that pass through it, and refuses to read past a limit.
type meter struct {
	r           io.Reader
	read, limit int64
	newlines    int
}

func (m *meter) Read(p []byte) (int, error) {
	if m.read > m.limit {
		return 0, errTooLarge
	}
	// Finding a record's line costs as much as the decoder has read ahead, so keep that short.
	n, err := m.r.Read(p[:min(len(p), 4096)])
	m.read += int64(n)
	m.newlines += bytes.Count(p[:n], []byte{'\n'})
	return n, err
}

// Describe names the value that v starts with, for an error message.
func Describe(v jsontext.Value) string {
	switch v.Kind() {
	case '{':
		return "an object"
	case '[':
		return "a list"
	case '"':
		return "a string"
	}
	return fmt.Sprintf("%.24s", []byte(v))
}
