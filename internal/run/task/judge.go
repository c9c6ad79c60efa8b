package task

import (
	"context"
	"math"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/reward"
)

// judgedAtOnce bounds the batch that a reward gets, since its time limit is for one batch.
const judgedAtOnce = 256

// A Reply is one model's answer to a question, and what the rewards have made of it.
type Reply struct {
	Step   *int   `json:"step,omitempty"` // of the run that wrote it
	Text   string `json:"answer"`
	Tokens int    `json:"tokens"`
	CutOff bool   `json:"cut_off"`
	// Scores has those of the rewards that apply, and Reward their weighted sum.
	Scores map[string]float64 `json:"scores"`
	Reward float64            `json:"reward"`
}

// Rows yields the questions for a judge to check.
func (t *Task) Rows(yield func(reward.Sample) bool) {
	for _, q := range t.questions {
		if !yield(Sample(q, nil, nil)) {
			return
		}
	}
}

// Judge scores an answer to each question.
func (t *Task) Judge(ctx context.Context, j *judge.Judge, answers []infer.Answer, state judge.State) (replies []Reply, _ error) {
	for len(replies) < len(answers) {
		first := len(replies)
		batch := answers[first:min(first+judgedAtOnce, len(answers))]
		samples := make([]reward.Sample, len(batch))
		for i, a := range batch {
			samples[i] = Sample(t.questions[first+i], t.format.Tokenizer, a.Tokens)
			if !t.reinforce { // An expected answer has no ending, but it may have other special tokens.
				samples[i].Completion = a.Text
			}
		}
		scores, err := j.Score(ctx, samples, state)
		if err != nil {
			return nil, err
		}
		for i, a := range batch {
			r := Reply{
				Text: samples[i].Completion, Tokens: len(a.Tokens), CutOff: !a.Ended, Scores: map[string]float64{}, Reward: scores.Total[i],
			}
			for k, name := range j.Names {
				if score := scores.ByReward[k][i]; !math.IsNaN(score) {
					r.Scores[name] = score
				}
			}
			replies = append(replies, r)
		}
	}
	return replies, nil
}

// A Summary adds up some replies. Package train documents each field.
type Summary struct {
	Scores     map[string]float64
	Reward     float64
	CutOff     int
	MeanTokens float64
}

// Summarize adds up one or more replies.
func Summarize(replies []Reply) Summary {
	s, counts := Summary{Scores: map[string]float64{}}, map[string]int{}
	for _, r := range replies {
		for name, score := range r.Scores {
			s.Scores[name] += score
			counts[name]++
		}
		s.Reward += r.Reward
		s.MeanTokens += float64(r.Tokens)
		if r.CutOff {
			s.CutOff++
		}
	}
	for name, count := range counts {
		s.Scores[name] /= float64(count)
	}
	s.Reward /= float64(len(replies))
	s.MeanTokens /= float64(len(replies))
	return s
}

// The names of the measures in a log. All but the first are TRL's.
const (
	ExactMatch  = string(config.ExactMatch)
	totalName   = "reward"
	cutOffName  = "completions/clipped_ratio"
	lengthName  = "completions/mean_length"
	scorePrefix = "rewards/"
	scoreSuffix = "/mean"
)

// Measures returns what a log says of the replies: of those to the validation rows, or else of all, and under its name of those
// to each test set.
func (t *Task) Measures(replies []Reply) map[string]float64 {
	measures, overall := map[string]float64{}, replies
	for i, ofSet := range BySet(t, replies) {
		switch set := t.Sets[i]; {
		case set.Asked == 0:
		case set.Test:
			t.measure(measures, set.Name+"_", ofSet)
		default:
			overall = ofSet
		}
	}
	t.measure(measures, "", overall)
	return measures
}

func (t *Task) measure(to map[string]float64, prefix string, replies []Reply) {
	s := Summarize(replies)
	to[prefix+cutOffName], to[prefix+lengthName] = float64(s.CutOff)/float64(len(replies)), s.MeanTokens
	match, matched := s.Scores[ExactMatch]
	if matched && !t.reinforce {
		to[prefix+ExactMatch] = match
		delete(s.Scores, ExactMatch)
	}
	for name, score := range s.Scores {
		to[prefix+scorePrefix+name+scoreSuffix], to[prefix+totalName] = score, s.Reward
	}
}

// Charted returns the names that Measures may give with those rewards. Of a test set it has only the main score.
func (t *Task) Charted(rewards []string) []string {
	names := []string{ExactMatch, totalName, cutOffName, lengthName}
	for _, name := range rewards {
		names = append(names, scorePrefix+name+scoreSuffix)
	}
	for _, set := range t.Sets {
		if set.Test && len(t.Sets) > 1 {
			names = append(names, set.Name+"_"+ExactMatch, set.Name+"_"+totalName)
		}
	}
	return names
}
