package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/splitmix"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/text/chat"
)

const (
	defaultContextLength = 4096
	maxContextLength     = 1 << 24 // positions are exact in float32 up to here
	maxSequences         = 4096
	maxAnswers           = 1 << 16
)

// ErrPromptTooLong is matched by the error of a request whose prompt leaves no room for an answer.
var ErrPromptTooLong = infer.ErrPromptTooLong

// ErrBusy is the error of a request that finds a Generator's queue full.
var ErrBusy = infer.ErrBusy

// GeneratorOptions says what NewGenerator loads. The zero value is the result of the config's run.
type GeneratorOptions struct {
	Model ModelChoice
	// ContextLength is the most tokens in a prompt and its answer together. Zero means the larger of 4096 and
	// sequence_len, or the model's own limit if that is lower.
	ContextLength int
	// Sequences is how many answers are written at once, in one batch. Zero means 1.
	Sequences int
	// CacheTokens is how many tokens those may have in all, for which memory is set aside. Zero means a whole context
	// for each. With less, an answer may have to wait for room, but it does not change.
	CacheTokens int
	// Queue, unless 0, is the most answers that wait for a place in the batch. A request beyond that gets ErrBusy.
	Queue int
	// Shrink halves Sequences and CacheTokens until the model fits in memory, instead of failing.
	Shrink bool
}

// limits returns the sizes that the options come to for a model that was trained on rows of that length.
func (o GeneratorOptions) limits(m *assemble.Model, sequenceLen int) (l infer.Limits, _ error) {
	most := min(cmp.Or(m.MaxPositions, maxContextLength), maxContextLength)
	l.Context = cmp.Or(o.ContextLength, min(max(defaultContextLength, sequenceLen), most))
	l.Sequences, l.CacheTokens = cmp.Or(o.Sequences, 1), o.CacheTokens
	switch {
	case l.Context < 2 || l.Context > most:
		return l, fmt.Errorf("the context length is %d; with this model, choose one from 2 to %d", l.Context, most)
	case l.Sequences < 1 || l.Sequences > maxSequences:
		return l, fmt.Errorf("%d sequences are asked for; choose from 1 to %d", l.Sequences, maxSequences)
	case l.CacheTokens < 0 || o.Queue < 0:
		return l, fmt.Errorf("the cache has %d tokens and the queue %d places; neither can be negative", l.CacheTokens, o.Queue)
	}
	return l, nil
}

// Generator is a model in memory that answers as it was trained to: with the same template, and stopping where its
// answers did. It keeps recent prompts, so a conversation or a system prompt is not read again for each answer.
//
// It is safe for concurrent use. Requests that overlap share a batch, which does not change their answers.
type Generator struct {
	format  *infer.Format
	graphs  *infer.Graphs
	service *infer.Service

	limits    GeneratorOptions
	out       outdir.Dir
	firstSeed int64 // the config's

	mutex  sync.Mutex
	runner *engine.Runner
	seed   int64
	asked  uint64 // requests since the seed was set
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
	limits, err := which.limits(m, r.config.SequenceLen)
	if err != nil {
		return nil, err
	}
	seed := int64(cfg.settings.Seed)
	g := &Generator{limits: which, out: outdir.New(r.at, r.config), firstSeed: seed, seed: seed}
	g.format, err = infer.NewFormat(r.config, m, r.Record.Parts)
	if err != nil {
		return nil, err
	}
	if err := g.start(ctx, r, m, limits); err != nil {
		return nil, err
	}
	return g, nil
}

// start loads the model, and sets the batcher going.
func (g *Generator) start(ctx context.Context, r forwardRun, m *assemble.Model, limits infer.Limits) (err error) {
	remedy := fmt.Sprint("choose a context length below ", limits.Context)
	if limits.Sequences > 1 {
		remedy += ", fewer sequences or a smaller cache"
	}
	g.graphs = infer.NewGraphs(m.Model, limits, nil)
	g.runner, err = r.start(ctx, m, g.graphs.All(), remedy)
	if errors.Is(err, ErrDoesNotFit) && g.limits.Shrink && limits.Sequences > 1 {
		limits.Sequences /= 2
		limits.CacheTokens -= limits.CacheTokens / 2
		return g.start(ctx, r, m, limits)
	} else if err != nil {
		return err
	}
	whole := limits.Sequences * limits.Context
	g.limits.ContextLength, g.limits.Sequences = limits.Context, limits.Sequences
	g.limits.CacheTokens = min(max(cmp.Or(limits.CacheTokens, whole), limits.Context), whole)
	g.service = infer.NewService(infer.NewBatcher(g.graphs, g.runner), g.limits.Queue)
	return nil
}

// Limits returns the options that the Generator was made with, with the sizes that they came to.
func (g *Generator) Limits() GeneratorOptions { return g.limits }

// Close fails the requests that are left, frees the model's memory and stops its threads. Closing twice is harmless.
func (g *Generator) Close() error {
	g.service.Close()
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.runner.Close()
}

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

// Generate answers a request. After an error, such as a cancelled ctx, it returns the answer as far as it got, and the
// Generator can still be used.
func (g *Generator) Generate(ctx context.Context, r Request) (Answer, error) {
	var stream func(Piece) error
	if r.Stream != nil {
		stream = func(p Piece) error {
			if p.Text == "" {
				return nil
			}
			return r.Stream(p.Text)
		}
	}
	answers, err := g.GenerateMany(ctx, r, 1, stream)
	if len(answers) == 0 {
		return Answer{}, err
	}
	return answers[0], err
}

// GenerateMany is Generate for n answers, which share one reading of the prompt. The first is the one that Generate gives. In
// place of the request's Stream it calls stream, unless that is nil, for each token.
func (g *Generator) GenerateMany(ctx context.Context, r Request, n int, stream func(Piece) error) ([]Answer, error) {
	if n < 1 || n > maxAnswers {
		return nil, fmt.Errorf("%d answers are asked for; ask for 1 to %d", n, maxAnswers)
	}
	return g.generate(ctx, r, g.seeds(r.Seed, n), stream)
}

// Check returns the error with which Generate would refuse a request, unless that is ErrBusy.
func (g *Generator) Check(r Request) error {
	request, err := g.prepare(&r, []uint64{0})
	if err != nil {
		return err
	}
	return g.graphs.Check(&request)
}

// generate returns an answer for each seed.
func (g *Generator) generate(ctx context.Context, r Request, seeds []uint64, stream func(Piece) error) ([]Answer, error) {
	request, err := g.prepare(&r, seeds)
	if err != nil {
		return nil, err
	}
	var callers []caller
	if r.Prompt.calls != nil {
		callers = g.newCallers(r, len(seeds))
	}
	var onPiece func(infer.Piece) error
	if stream != nil || callers != nil {
		onPiece = func(written infer.Piece) error {
			p := pieceOf(written)
			if callers != nil {
				callers[p.Answer].sift(&p)
			}
			if stream == nil {
				return nil
			}
			return stream(p)
		}
	}
	written, err := g.service.Generate(ctx, request, onPiece)
	answers := slices.Repeat([]Answer{{PromptTokens: len(request.Prompt)}}, len(seeds))
	for i, a := range written {
		answers[i] = answerOf(a, len(request.Prompt))
	}
	for i := range callers {
		answers[i].Text, answers[i].Calls = callers[i].text.String(), callers[i].calls
	}
	return answers, err
}

// seeds returns those of a request's answers.
func (g *Generator) seeds(afresh int64, n int) []uint64 {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if afresh != 0 {
		g.seed, g.asked = afresh, 0
	}
	g.asked++
	seeds, request := make([]uint64, n), splitmix.After(splitmix.Scramble(uint64(g.seed)), g.asked)
	for i := range seeds {
		seeds[i] = splitmix.After(request, uint64(i))
	}
	return seeds
}
