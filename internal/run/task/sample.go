// Package task finds out whether a model does its task. It asks the questions of some rows, has the answers judged, and sets
// those of two models side by side.
package task

import (
	"encoding/json/v2"

	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/text/tokenizer"
	"github.com/shoal/shoal/reward"
)

// Sample returns a question and the tokens of an answer as a reward sees them. As in TRL, the text has no special tokens.
// Without tokens it needs no tokenizer.
func Sample(q dataset.Query, t *tokenizer.Tokenizer, tokens []int32) reward.Sample {
	s := reward.Sample{CompletionIDs: tokens, Columns: q.Columns, Expected: q.Expected, Origin: q.Place}
	if len(tokens) > 0 {
		s.Completion = t.Decode(tokens, true)
	}
	if q.IsChat() {
		s.Messages = q.Prompt
	} else {
		_ = json.Unmarshal(q.Prompt, &s.Prompt) // It is a string.
	}
	return s
}
