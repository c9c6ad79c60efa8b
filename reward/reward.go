// Package reward scores the answers that a model writes. GRPO learns from the scores, and an evaluation reports them.
//
// No reward in this package executes a completion.
package reward

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math"

	"github.com/shoal/shoal/internal/format/pyjson"
)

// A Sample is a row of a data set, with a completion that the model has written for it.
type Sample struct {
	// Prompt is the row's prompt, if that is a text. Otherwise Messages has it, as a JSON list.
	Prompt   string
	Messages jsontext.Value

	Completion    string  // without special tokens
	CompletionIDs []int32 // with the token that ended it

	Columns  jsontext.Value // a JSON object with the row's other columns, or nil
	Expected string         // the answer that the row gives, or "" if it has none
	Origin   string         // the row's file and line, for messages
}

// Column returns a column of the row: a string as its text, and any other value as JSON. It reports false if the column is
// missing or null.
func (s Sample) Column(name string) (string, bool) {
	var columns map[string]jsontext.Value
	if json.Unmarshal(s.Columns, &columns, pyjson.Lenient) != nil || columns[name] == nil || columns[name].Kind() == 'n' {
		return "", false
	}
	var text string
	if json.Unmarshal(columns[name], &text, pyjson.Lenient) != nil {
		text = string(columns[name])
	}
	return text, true
}

// None is the score of a sample that a reward does not apply to, as Python's None is in TRL.
const None = -math.MaxFloat64

// A Func is a reward.
type Func struct {
	// Name labels its metrics and errors. It must not change when a run is resumed.
	Name string
	// Weight multiplies its scores in the sum of all rewards. With 0, they are only logged.
	Weight float64
	// Score returns a finite number or [None] for each sample. It must not change the samples, and should return once ctx
	// is done. After a failure it is called again with single samples, to find the row.
	Score func(ctx context.Context, samples []Sample) ([]float64, error)
	// Check, unless nil, sees each row before the run starts, with no completion. An error refuses the run.
	Check func(row Sample) error
}

// Each returns a reward of weight 1 that scores one sample at a time.
func Each(name string, score func(Sample) (float64, error)) Func {
	return Func{Name: name, Weight: 1, Score: func(ctx context.Context, samples []Sample) (_ []float64, err error) {
		scores := make([]float64, len(samples))
		for i, s := range samples {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			scores[i], err = score(s)
			if err != nil {
				return nil, err
			}
		}
		return scores, nil
	}}
}

// point is 1 for a pass, and otherwise 0.
func point(passed bool) float64 {
	if passed {
		return 1
	}
	return 0
}
