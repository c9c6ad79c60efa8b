package reward

import (
	"encoding/json/jsontext"
	"strings"
	"unicode/utf8"

	"github.com/shoal/shoal/internal/base/pyregex"
)

// Regex gives 1 to a completion in which the pattern is found, as by Python's re.search, and 0 to any other.
func Regex(pattern string) (Func, error) {
	compiled, err := pyregex.Anywhere(pattern)
	if err != nil {
		return Func{}, err
	}
	return Each("regex", func(s Sample) (float64, error) {
		matched, err := compiled.Select([]string{s.Completion})
		return float64(len(matched)), err
	}), nil
}

// ValidJSON gives 1 to a completion that is one JSON object or list with no repeated name, and 0 to any other. A lone number
// or string does not count, since a model would learn to write nothing else.
func ValidJSON() Func {
	return Each("valid_json", func(s Sample) (float64, error) {
		value := jsontext.Value(s.Completion)
		return point((value.Kind() == '{' || value.Kind() == '[') && value.IsValid()), nil
	})
}

// A Unit is what [Length] counts.
type Unit string

// The units.
const (
	Tokens     Unit = "tokens"
	Words      Unit = "words"
	Characters Unit = "characters"
)

// Length gives 1 to a completion whose length is from least to most, where a most of 0 is no limit. A shorter one gets its
// length divided by least, and a longer one gets most divided by its length, so each step towards the range pays.
func Length(least, most int, unit Unit) Func {
	return Each("length", func(s Sample) (float64, error) {
		length := len(s.CompletionIDs)
		switch unit {
		case Words:
			length = len(strings.Fields(s.Completion))
		case Characters:
			length = utf8.RuneCountInString(s.Completion)
		case Tokens:
		}
		switch {
		case length < least:
			return float64(length) / float64(least), nil
		case most > 0 && length > most:
			return float64(most) / float64(length), nil
		}
		return 1, nil
	})
}
