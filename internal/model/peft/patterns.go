package peft

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/pyregex"
)

// maxPatterns allows one for each layer of the largest models.
const maxPatterns = 1 << 12

// patterns is rank_pattern or alpha_pattern: values for the targets whose names end in a regex. The first that matches
// counts, so it is a JSON object whose order matters.
type patterns[T int | float64] []pattern[T]

type pattern[T int | float64] struct {
	regex string
	value T
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (ps *patterns[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '{' {
		return json.UnmarshalDecode(decoder, new(map[string]T)) // which takes null, and refuses all else
	}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != '}' {
		var p pattern[T]
		err = json.UnmarshalDecode(decoder, &p.regex)
		if err == nil {
			err = json.UnmarshalDecode(decoder, &p.value)
		}
		*ps = append(*ps, p)
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

// MarshalJSONTo implements json.MarshalerTo.
func (ps patterns[T]) MarshalJSONTo(encoder *jsontext.Encoder) error {
	err := encoder.WriteToken(jsontext.BeginObject)
	for _, p := range ps {
		err = errors.Join(err, encoder.WriteToken(jsontext.String(p.regex)), json.MarshalEncode(encoder, p.value))
	}
	return errors.Join(err, encoder.WriteToken(jsontext.EndObject))
}

// valuesFor returns the value of each name, which is usual where no pattern matches.
func (ps patterns[T]) valuesFor(names []string, usual T) (map[string]T, error) {
	values := map[string]T{}
	for _, name := range names {
		values[name] = usual
	}
	for _, p := range slices.Backward(ps) {
		var matched []string
		regex, err := pyregex.Whole(`(.*\.)?(` + p.regex + `)`)
		if err == nil {
			matched, err = regex.Select(names)
		}
		if err != nil {
			return nil, fmt.Errorf("%.80q: %w", p.regex, err)
		}
		for _, name := range matched {
			values[name] = p.value
		}
	}
	return values, nil
}
