package train

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/shoal/shoal/internal/infer"
)

// Message is a turn of a conversation.
type Message struct {
	// Role is "system", "user" or "assistant". For a model trained on alpaca or custom rows, "input" gives the input
	// that goes with the user's instruction before it.
	Role    string
	Content string
}

// Request asks for an answer. With only Messages set, the answer is greedy. The penalties and Bias apply first, then
// Temperature, TopK, TopP and MinP, and each is off at 0.
type Request struct {
	// Messages is the conversation so far. A model that was not trained on conversations sees only the user's last.
	Messages []Message
	// Prompt, if it has tokens, takes the place of Messages.
	Prompt Prompt
	// MaxTokens, unless 0, is the most tokens in the answer.
	MaxTokens int
	// Stop lists texts that end the answer, besides the model's own endings.
	Stop []string
	// IgnoreEndings has the answer go on past the model's own endings, as a benchmark needs.
	IgnoreEndings bool
	// SkipSpecialTokens leaves them out of the answer's text.
	SkipSpecialTokens bool

	// Temperature divides the logits. At 0 the likeliest token is always taken.
	Temperature float64
	// TopK draws from only that many of the likeliest tokens.
	TopK int
	// TopP draws from only the fewest likeliest tokens whose probabilities add up to it.
	TopP float64
	// MinP draws from only the tokens that have at least that share of the likeliest one's probability.
	MinP float64
	// RepetitionPenalty divides the positive logits of the tokens in the prompt and the answer, and multiplies the negative.
	RepetitionPenalty float64
	// PresencePenalty is taken once from the logit of each token in the answer, and FrequencyPenalty for each time it is there.
	PresencePenalty, FrequencyPenalty float64
	// Bias is added to the logits of up to 1024 tokens.
	Bias map[int32]float32
	// Seed, unless 0, starts the random numbers afresh. Otherwise they go on from the previous request, and at first
	// from the config's seed.
	Seed int64

	// TopLogProbs asks for up to 20 of the likeliest tokens at each place in the answer.
	TopLogProbs int
	// Stream, unless nil, gets each piece of the answer's text, in whole characters. Its error ends the answer.
	Stream func(text string) error
}

// Validate returns the error that Generate would for the request's numbers, without needing a model.
func (r Request) Validate() error {
	settings := r.applyTo(infer.Request{})
	if err := settings.Validate(); err != nil {
		return err
	}
	switch {
	case r.Temperature == 0 && 0 < r.TopP && r.TopP < 1:
		return errors.New("top-p has no effect at a temperature of 0; set one, such as 0.7")
	case r.Temperature == 0 && (r.TopK > 1 || r.MinP > 0):
		return errors.New("top-k and min-p have no effect at a temperature of 0; set one, such as 0.7")
	}
	return nil
}

// applyTo returns a request with r's settings.
func (r Request) applyTo(to infer.Request) infer.Request {
	to.MaxTokens, to.TopLogProbs = r.MaxTokens, r.TopLogProbs
	to.StopTexts = slices.Concat(to.StopTexts, r.Stop)
	to.Sampling = infer.Sampling{
		Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, MinP: r.MinP, Bias: maps.Clone(r.Bias),
		RepetitionPenalty: r.RepetitionPenalty, PresencePenalty: r.PresencePenalty, FrequencyPenalty: r.FrequencyPenalty,
	}
	return to
}

// Answer is what a model wrote.
type Answer struct {
	// Text leaves out what ended the answer.
	Text string
	// Tokens has the id of every token that was chosen, with any that ended the answer.
	Tokens       []int32
	PromptTokens int
	// Ended says that the model ended the answer itself, within MaxTokens and the context.
	Ended bool
	// FirstToken is the time until the first token was chosen, and Runtime until the last.
	FirstToken, Runtime time.Duration
	// LogProbs has the model's own log-probability of each token, which no setting of the request changes.
	LogProbs []float32
	// Top has the likeliest tokens at each place, from the first, if TopLogProbs asked for any.
	Top [][]Choice
	// Calls has those of the prompt's tools, which Text then leaves out.
	Calls []Call
}

// Choice is a token that the model could have written.
type Choice struct {
	Token   int32
	LogProb float32
}

// Piece is what one token adds to one of a request's answers.
type Piece struct {
	// Answer is that answer's index.
	Answer int
	// Text is in whole characters. It is empty while what the token began may still turn out to be a stop text.
	Text    string
	Token   int32
	LogProb float32
	Top     []Choice
	// Last says that the answer is complete, and Ended is then as in Answer.
	Last, Ended bool
	// Calls has those of the whole answer, in its last piece.
	Calls []Call
}

func answerOf(a infer.Answer, promptTokens int) Answer {
	answer := Answer{
		Text: a.Text, Tokens: a.Tokens, PromptTokens: promptTokens, Ended: a.Ended,
		FirstToken: a.FirstToken, Runtime: a.Runtime, LogProbs: a.LogProbs,
	}
	for _, top := range a.Top {
		answer.Top = append(answer.Top, choicesOf(top))
	}
	return answer
}

func pieceOf(p infer.Piece) Piece {
	return Piece{
		Answer: p.Answer, Text: p.Text, Token: p.Token, LogProb: p.LogProb, Top: choicesOf(p.Top), Last: p.Last, Ended: p.Ended,
	}
}

func choicesOf(top []infer.Choice) (choices []Choice) {
	for _, c := range top {
		choices = append(choices, Choice(c))
	}
	return choices
}
