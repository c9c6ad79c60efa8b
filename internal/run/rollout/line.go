package rollout

import (
	"encoding/json/jsontext"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/reward"
)

// A Line is a completion as the log has it. A score is nil if the reward does not apply.
type Line struct {
	Step          int                       `json:"step"` // the first that trains on it, counted from 1
	Row           string                    `json:"row"`
	Prompt        jsontext.Value            `json:"prompt"`
	Completion    string                    `json:"completion"`
	Truncated     bool                      `json:"truncated"`
	Reward        *float64                  `json:"reward"`
	Rewards       map[string]*float64       `json:"rewards"`
	Advantage     float64                   `json:"advantage"`
	Extra         map[string]jsontext.Value `json:"extra,omitempty"`
	PromptIDs     []int32                   `json:"prompt_ids"`
	CompletionIDs []int32                   `json:"completion_ids"`
	LogProbs      []float32                 `json:"logprobs"`
}

func (s *Source) lines(n int, r *round, queries []dataset.Query, samples []reward.Sample, v verdict) (lines []Line) {
	for i, c := range r.completions() {
		q := queries[i/s.Generations]
		line := Line{
			Step: n + 1, Row: q.Place, Prompt: q.Prompt, Completion: samples[i].Completion, Truncated: !c.Ended,
			Reward: scoreOf(v.rewards[i]), Rewards: map[string]*float64{}, Advantage: c.Advantage,
			Extra: map[string]jsontext.Value{}, PromptIDs: q.IDs, CompletionIDs: c.IDs, LogProbs: c.LogProbs,
		}
		for k, name := range s.Judge.Names {
			line.Rewards[name] = scoreOf(v.ByReward[k][i])
		}
		for name, values := range v.Extra {
			if len(values) == len(samples) {
				line.Extra[name] = values[i]
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func scoreOf(x float64) *float64 {
	if !arith.IsFinite(x) {
		return nil
	}
	return &x
}
