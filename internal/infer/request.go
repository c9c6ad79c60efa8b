// Package infer uses a model without training it: to continue texts, many at a time, and to score them. It builds graphs
// from the model's own layers, and the caller compiles them and loads the weights.
package infer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/base/arith"
)

// The limits on a request.
const (
	MaxBias        = 1024
	MaxTopLogProbs = 20
	// maxFactor keeps every penalty and bias, and what they make of a logit, well within float32.
	maxFactor = 1e6
)

var (
	// ErrPromptTooLong is matched by the error of a request whose prompt leaves no room for an answer.
	ErrPromptTooLong = errors.New("the prompt is too long")
	// ErrNotFinite is the error of a request for which the model gave no token to choose.
	ErrNotFinite = errors.New("the model's logits are not finite; if its training diverged, lower learning_rate")
)

// Sampling says how tokens are chosen. The zero value takes the likeliest, and each setting is off at 0. Package train
// documents the fields.
type Sampling struct {
	Temperature float64
	TopK        int
	TopP, MinP  float64

	RepetitionPenalty, PresencePenalty, FrequencyPenalty float64
	Bias                                                 map[int32]float32
}

// Validate returns what is wrong with the numbers.
func (s Sampling) Validate() error {
	within := func(x, least, most float64) bool { return least <= x && x <= most }
	switch {
	case s.Temperature < 0 || !arith.IsFinite(s.Temperature):
		return fmt.Errorf("the temperature is %v; make it a number above 0, or 0 for the likeliest answer", s.Temperature)
	case s.TopK < 0:
		return fmt.Errorf("top-k is %d; make it 1 or more, or 0 for no limit", s.TopK)
	case !within(s.TopP, 0, 1):
		return fmt.Errorf("top-p is %v; make it a number between 0 and 1", s.TopP)
	case !within(s.MinP, 0, 1):
		return fmt.Errorf("min-p is %v; make it a number between 0 and 1", s.MinP)
	case s.RepetitionPenalty != 0 && !within(s.RepetitionPenalty, 1/maxFactor, maxFactor):
		return fmt.Errorf("the repetition penalty is %v; make it a number near 1, such as 1.1", s.RepetitionPenalty)
	case !within(s.PresencePenalty, -maxFactor, maxFactor):
		return fmt.Errorf("the presence penalty is %v; make it a number near 0, such as 0.5", s.PresencePenalty)
	case !within(s.FrequencyPenalty, -maxFactor, maxFactor):
		return fmt.Errorf("the frequency penalty is %v; make it a number near 0, such as 0.5", s.FrequencyPenalty)
	case len(s.Bias) > MaxBias:
		return fmt.Errorf("%d tokens have a bias; give one to at most %d", len(s.Bias), MaxBias)
	}
	for id, bias := range s.Bias {
		if !within(float64(bias), -maxFactor, maxFactor) {
			return fmt.Errorf("the bias of token %d is %v; make it a number such as -100 or 5", id, bias)
		}
	}
	return nil
}

// A Request asks for answers to one prompt.
type Request struct {
	Prompt []int32
	Sampling
	// Seeds has one for each answer. Every draw is hashed from the seed and its place in the answer.
	Seeds      []uint64
	MaxTokens  int // 0 for as many as the context has room for
	StopTokens []int32
	StopTexts  []string
	// Spell decodes tokens. Without it, the answers have no text. Continues says that their text goes on from the prompt's,
	// and does not start afresh, without the space that a tokenizer may put before its first word.
	Spell     func(ids []int32) string
	Continues bool
	// Tempered asks for log-probabilities at the request's temperature, and not at 1.
	Tempered    bool
	TopLogProbs int
}

// Validate returns what is wrong with the request's settings, whatever the model.
func (r *Request) Validate() error {
	switch {
	case r.MaxTokens < 0:
		return fmt.Errorf("the limit on the tokens in an answer is %d; make it 1 or more, or 0 for no limit", r.MaxTokens)
	case r.TopLogProbs < 0 || r.TopLogProbs > MaxTopLogProbs:
		return fmt.Errorf("%d of the likeliest tokens are asked for; ask for 0 to %d", r.TopLogProbs, MaxTopLogProbs)
	case slices.Contains(r.StopTexts, ""):
		return errors.New("a stop text is empty, so it would end every answer; remove it")
	}
	return r.Sampling.Validate()
}

// Request returns one for a prompt, whose answers end as the model's do. It still needs Seeds.
func (f *Format) Request(prompt []int32) Request {
	return Request{Prompt: prompt, StopTokens: f.StopTokens, StopTexts: f.StopTexts, Spell: f.Decode, Continues: f.plain()}
}

// A Choice is a token and its log-probability.
type Choice struct {
	Token   int32
	LogProb float32
}

// A Piece is what one token adds to an answer.
type Piece struct {
	Answer int // the index of its seed
	Choice
	Top []Choice
	// Text is what the token has settled, which may be nothing, or include what earlier ones left open.
	Text string
	// Last says that no more will come, and Ended that this is because of a stop token or a stop text.
	Last, Ended bool
	// Elapsed is the time since the request was made.
	Elapsed time.Duration
}

// An Answer is what a model wrote. Package train documents each field.
type Answer struct {
	Text                string
	Tokens              []int32
	LogProbs            []float32
	Top                 [][]Choice
	Ended               bool
	FirstToken, Runtime time.Duration
}

// A draft is an answer that is being put together.
type draft struct {
	Answer
	text strings.Builder
}

func (d *draft) add(p Piece) {
	if len(d.Tokens) == 0 {
		d.FirstToken = p.Elapsed
	}
	d.Tokens = append(d.Tokens, p.Token)
	d.LogProbs = append(d.LogProbs, p.LogProb)
	if p.Top != nil {
		d.Top = append(d.Top, p.Top)
	}
	d.text.WriteString(p.Text)
	d.Text, d.Ended, d.Runtime = d.text.String(), p.Ended, p.Elapsed
}

func answersOf(drafts []draft) []Answer {
	answers := make([]Answer, len(drafts))
	for i := range drafts {
		answers[i] = drafts[i].Answer
	}
	return answers
}
