package task

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
)

// A Line is a question with the replies of the base and the tuned model. Either may be nil.
type Line struct {
	Set      string         `json:"set"`
	Source   string         `json:"source"`
	Prompt   jsontext.Value `json:"prompt"`
	Expected string         `json:"expected,omitempty"`
	Base     *Reply         `json:"base,omitempty"`
	Tuned    *Reply         `json:"tuned,omitempty"`
}

// A Sheet has a line for each question of a task.
type Sheet []Line

var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Sheet returns one with no replies.
func (t *Task) Sheet() (sheet Sheet) {
	for k, questions := range BySet(t, t.questions) {
		for _, q := range questions {
			expected, _ := Sample(q, nil, nil).Answer("") // A prompt need not have one.
			sheet = append(sheet, Line{Set: t.Sets[k].Name, Source: q.Place, Prompt: q.Prompt, Expected: expected})
		}
	}
	return sheet
}

// Fill enters a model's replies.
func (s Sheet) Fill(replies []Reply, isBase bool) {
	for i := range replies {
		if isBase {
			s[i].Base = &replies[i]
		} else {
			s[i].Tuned = &replies[i]
		}
	}
}

// Encode returns the sheet as lines of JSON.
func (s Sheet) Encode() ([]byte, error) {
	var text bytes.Buffer
	encoder := jsontext.NewEncoder(&text, lenient)
	for _, line := range s {
		if err := json.MarshalEncode(encoder, line, json.Deterministic(true)); err != nil {
			return nil, err
		}
	}
	return text.Bytes(), nil
}

// Recall enters the replies of an encoded sheet, provided that it has the same questions.
func (s Sheet) Recall(text []byte) {
	earlier, decoder := make(Sheet, len(s)), jsontext.NewDecoder(bytes.NewReader(text), lenient)
	for i := range earlier {
		if json.UnmarshalDecode(decoder, &earlier[i]) != nil || !earlier[i].asks(s[i]) {
			return
		}
	}
	for i, line := range earlier {
		s[i].Base, s[i].Tuned = line.Base, line.Tuned
	}
}

// asks reports whether two lines have the same question.
func (l Line) asks(other Line) bool {
	a, b := l.Prompt.Clone(), other.Prompt.Clone()
	return cmp.Or(a.Format(lenient), b.Format(lenient)) == nil && slices.Equal(a, b) && l.Expected == other.Expected && l.Set == other.Set
}
