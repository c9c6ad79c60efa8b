package reward

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/pyjson"
)

// usualColumns hold the answer of a row that has only a prompt.
var usualColumns = []string{"answer", "solution"}

// Answer returns the row's right answer, which is in the column. If that is "", the answer is Expected, or else in the
// column answer or solution.
func (s Sample) Answer(column string) (string, error) {
	sought := []string{column}
	if column == "" {
		if s.Expected != "" {
			return s.Expected, nil
		}
		sought = usualColumns
	}
	for _, name := range sought {
		if answer, found := s.Column(name); found {
			return answer, nil
		}
	}
	missing := "the row has no value in the column " + strings.Join(sought, " or ")
	columns, _ := pyjson.Parse(s.Columns) // nil if there are none
	maps.DeleteFunc(columns, func(name string, _ jsontext.Value) bool { return !columns.Has(name) })
	if len(columns) == 0 {
		return "", fmt.Errorf("%s; add the right answer to the row", missing)
	}
	return "", fmt.Errorf("%s; add one, or set the reward's column to one of %.40q", missing, slices.Sorted(maps.Keys(columns)))
}

// ExactMatch gives 1 to a completion that equals [Sample.Answer] apart from the white space around it, and 0 to any other.
func ExactMatch(column string) Func {
	return matching("exact_match", func(s Sample) (float64, error) {
		want, err := s.Answer(column)
		return point(strings.TrimSpace(s.Completion) == strings.TrimSpace(want)), err
	})
}

// NumberMatch gives 1 to a completion whose final number equals that of [Sample.Answer], and 0 to any other. The final number
// is the one in the last \boxed{}, or else the first after the last ####, or else the last of the text. It may have a sign,
// commas between thousands, decimals or an exponent, or be a fraction.
func NumberMatch(column string) Func {
	return matching("number_match", func(s Sample) (float64, error) {
		answer, err := s.Answer(column)
		if err != nil {
			return 0, err
		}
		want := finalNumber(answer)
		if want == nil {
			return 0, fmt.Errorf("the right answer %.60q does not end in a number; correct the row, or use another reward", answer)
		}
		got := finalNumber(s.Completion)
		return point(got != nil && got.Cmp(want) == 0), nil
	})
}

// matching returns a reward whose errors are all the row's, so that they can be found before the run.
func matching(name string, score func(Sample) (float64, error)) Func {
	f := Each(name, score)
	f.Check = func(row Sample) error {
		_, err := score(row)
		return err
	}
	return f
}
