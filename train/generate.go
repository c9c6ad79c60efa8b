package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/text/chat"
)

const (
	defaultContextLength = 4096
	maxContextLength     = 1 << 24 // positions are exact in float32 up to here
)

// ErrPromptTooLong is matched by the error of a request whose prompt leaves no room for an answer.
var ErrPromptTooLong = infer.ErrPromptTooLong

// GeneratorOptions says what NewGenerator loads. The zero value is the result of the config's run.
type GeneratorOptions struct {
	Model ModelChoice
	// ContextLength is the most tokens in a prompt and its answer together, for which memory is set aside. Zero means
	// the larger of 4096 and sequence_len, or the model's own limit if that is lower.
	ContextLength int
}

// Message is a turn of a conversation.
type Message struct {
	// Role is "system", "user" or "assistant". For a model trained on alpaca or custom rows, "input" gives the input
	// that goes with the user's instruction before it.
	Role    string
	Content string
}

// Request asks for one answer. With only Messages set, the answer is greedy.
type Request struct {
	// Messages is the conversation so far. A model that was not trained on conversations sees only the user's last.
	Messages []Message
	// MaxTokens, unless 0, is the most tokens in the answer.
	MaxTokens int
	// Temperature divides the logits. At 0 the likeliest token is always taken.
	Temperature float64
	// TopP, unless 0, draws from only the fewest likeliest tokens whose probabilities add up to it.
	TopP float64
	// Seed, unless 0, starts the random numbers afresh. Otherwise they go on from the previous request, and at first
	// from the config's seed.
	Seed int64
	// Stream, unless nil, gets each piece of the answer's text, in whole characters. Its error ends the answer.
	Stream func(text string) error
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
}

// Generator is a model in memory that answers as it was trained to: with the same template, and stopping where its
// answers did. It keeps what it last read, so each turn of a conversation costs only what is new. It is not safe for
// concurrent use.
type Generator struct {
	format  *infer.Format
	decoder *infer.Decoder
	runner  *engine.Runner
	random  *rand.Rand
}

// NewGenerator loads a model that cfg leads to, with the config's precision and quantization. It reads no data set,
// and writes nothing to output_dir. The caller closes it.
func NewGenerator(ctx context.Context, cfg *Config, options Options, which GeneratorOptions) (*Generator, error) {
	r, err := newForwardRun(cfg, options, which.Model)
	if err != nil {
		return nil, err
	}
	m, err := r.open(ctx, which.Model.Base)
	if err != nil {
		return nil, err
	}
	if err := m.CheckWrites("inference"); err != nil {
		return nil, err
	}
	limit := min(cmp.Or(m.MaxPositions, maxContextLength), maxContextLength)
	length := cmp.Or(which.ContextLength, min(max(defaultContextLength, r.config.SequenceLen), limit))
	if length < 2 || length > limit {
		return nil, fmt.Errorf("the context length is %d; with this model, choose one from 2 to %d", length, limit)
	}
	g := &Generator{decoder: infer.NewDecoder(m.Model, length), random: newRandom(int64(cfg.settings.Seed))}
	g.format, err = infer.NewFormat(r.config, m, r.Record.Parts)
	if err != nil {
		return nil, err
	}
	g.runner, err = r.start(ctx, m, g.decoder.Graphs(), fmt.Sprint("choose a context length below ", length))
	if err != nil {
		return nil, err
	}
	return g, nil
}

func newRandom(seed int64) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// Close frees the model's memory and stops its threads. Closing twice is harmless.
func (g *Generator) Close() error { return g.runner.Close() }

// Converses reports whether the model sees a request's earlier turns, as it does if its training rows had any.
func (g *Generator) Converses() bool { return g.format.Converses() }

// Prompt returns the text that the model reads for those messages, special tokens included.
func (g *Generator) Prompt(messages []Message) (string, error) {
	ids, err := g.format.Encode(turns(messages))
	return g.format.Decode(ids), err
}

func turns(messages []Message) (turns []chat.Message) {
	for _, m := range messages {
		turns = append(turns, chat.Message(m))
	}
	return turns
}

// Validate returns the error that Generate would for the request's numbers, without needing a model.
func (r Request) Validate() error {
	switch {
	case r.MaxTokens < 0:
		return fmt.Errorf("the limit on the tokens in an answer is %d; make it 1 or more, or 0 for no limit", r.MaxTokens)
	case r.Temperature < 0 || !arith.IsFinite(r.Temperature):
		return fmt.Errorf("the temperature is %v; make it a number above 0, or 0 for the likeliest answer", r.Temperature)
	case !(0 <= r.TopP && r.TopP <= 1):
		return fmt.Errorf("top-p is %v; make it a number between 0 and 1", r.TopP)
	case r.Temperature == 0 && 0 < r.TopP && r.TopP < 1:
		return errors.New("top-p has no effect at a temperature of 0; set one, such as 0.7")
	}
	return nil
}

// Generate answers a request. After an error, such as a cancelled ctx, it returns the answer as far as it got, and the
// Generator can still be used.
func (g *Generator) Generate(ctx context.Context, r Request) (a Answer, err error) {
	if err := r.Validate(); err != nil {
		return a, err
	}
	if r.Seed != 0 {
		g.random = newRandom(r.Seed)
	}
	answer, err := g.decoder.Generate(ctx, g.runner, g.format, infer.Request{
		Messages: turns(r.Messages), MaxTokens: r.MaxTokens, Stream: r.Stream,
		Sampler: infer.Sampler{Temperature: r.Temperature, TopP: cmp.Or(r.TopP, 1), Random: g.random},
	})
	return Answer(answer), err
}
