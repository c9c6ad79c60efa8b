package infer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

const (
	pageSize = 16
	// promptChunk is the most tokens of a prompt that are read at once: enough for the products to run at full speed.
	promptChunk = 256
	// sparePages lets the longest sequence start while the pages that it copies are still held.
	sparePages = 2
)

// The names of the graphs' inputs and outputs, besides the ids and positions.
const (
	inPages = "pages"
	inSlots = "slots"
	inFrom  = "from." // these two come before one of those
	inTo    = "to."

	inTemperature = "temperature"
	inTopK        = "top_k"
	inTopP        = "top_p"
	inMinP        = "min_p"
	inKeys        = "keys"
	inAdjusted    = "adjusted"
	inPenalty     = "penalty"
	inBias        = "bias"
	inLogScale    = "log_scale"
	inTop         = "top"

	outIDs         = "chosen"
	outLogProbs    = "log_probs"
	outTopIDs      = "top_ids"
	outTopLogProbs = "top_log_probs"
)

// Limits says how much memory is set aside for generating.
type Limits struct {
	// Context is the most tokens in a prompt and its answer together.
	Context int
	// Sequences is the most answers that are written at once.
	Sequences int
	// CacheTokens is how many tokens those may have in all, or 0 for a whole context each. It counts as at least Context.
	CacheTokens int
}

func pagesFor(tokens int) int { return arith.CeilDiv(tokens, pageSize) }

func (l Limits) cacheSize() family.CacheSize {
	pages := l.Sequences * pagesFor(l.Context)
	if l.CacheTokens > 0 {
		pages = min(pages, pagesFor(max(l.CacheTokens, l.Context)))
	}
	// The slot beyond those of the sequences is for the prompt that they start from.
	return family.CacheSize{Context: l.Context, Pages: pages + sparePages, PageSize: pageSize, Slots: l.Sequences + 1}
}

// Graphs is the entry points through which a Batcher runs a model. A token of a prompt always goes through one of them and a
// token of an answer through another, so no token's arithmetic depends on its company.
type Graphs struct {
	Limits
	vocabulary int
	cache      *family.Cache

	copy   *graph.Graph // gives new sequences their own copies of the pages and slots that they will change
	prompt *graph.Graph // reads a run of one prompt, and predicts nothing
	decode *graph.Graph // reads a token of each sequence, and chooses the next
}

// NewGraphs builds them for a model. wrap, unless nil, gets each graph that reads the model, and calls build.
func NewGraphs(m *family.Model, limits Limits, wrap func(g *graph.Graph, build func())) *Graphs {
	if wrap == nil {
		wrap = func(_ *graph.Graph, build func()) { build() }
	}
	gs := &Graphs{
		Limits: limits, vocabulary: m.Vocabulary, cache: m.NewCache(limits.cacheSize()),
		copy: graph.New("copy"), prompt: graph.New("prompt"), decode: graph.New("decode"),
	}
	wrap(gs.prompt, func() { gs.read(gs.prompt, graph.Steady("tokens", min(limits.Context, promptChunk)), graph.Fixed(1)) })
	wrap(gs.decode, func() {
		sequences := graph.Steady("sequences", limits.Sequences)
		gs.choose(m.Logits(gs.read(gs.decode, sequences, sequences)))
	})
	for _, kind := range []string{inPages, inSlots} {
		copies := graph.Steady("copied "+kind, limits.Sequences)
		from := gs.copy.BatchInput(inFrom+kind, tensor.Int32, copies)
		to := gs.copy.BatchInput(inTo+kind, tensor.Int32, copies)
		for _, v := range gs.Cache() {
			if v.Slotted == (kind == inSlots) {
				gs.copy.Write(v.Variable, graph.CopyRows(gs.copy.Read(v.Variable), from, to))
			}
		}
	}
	return gs
}

// All returns what the runner's program must have.
func (gs *Graphs) All() []*graph.Graph { return []*graph.Graph{gs.copy, gs.prompt, gs.decode} }

// Cache returns the variables that hold what the model has read.
func (gs *Graphs) Cache() []family.CacheVariable { return gs.cache.Variables() }

func (gs *Graphs) read(g *graph.Graph, tokens, sequences graph.Dim) graph.Value {
	return gs.cache.Hidden(
		g.BatchInput(feed.IDs, tensor.Int32, tokens),
		g.BatchInput(feed.Positions, tensor.Int32, tokens),
		g.BatchInput(inPages, tensor.Int32, sequences, graph.Steady("pages", pagesFor(gs.Context))),
		g.BatchInput(inSlots, tensor.Int32, sequences),
	)
}

func (gs *Graphs) choose(logits graph.Value) {
	g, rows := gs.decode, logits.Dim(0)
	adjusted := graph.Dynamic("adjusted", min(gs.vocabulary, gs.Context+MaxBias))
	chosen := graph.Sample(logits, graph.SampleOptions{
		Temperature: g.BatchInput(inTemperature, tensor.Float32, rows),
		TopK:        g.BatchInput(inTopK, tensor.Int32, rows),
		TopP:        g.BatchInput(inTopP, tensor.Float32, rows),
		MinP:        g.BatchInput(inMinP, tensor.Float32, rows),
		Keys:        g.BatchInput(inKeys, tensor.Int32, rows),
		Adjusted:    g.BatchInput(inAdjusted, tensor.Int32, rows, adjusted),
		Penalty:     g.BatchInput(inPenalty, tensor.Float32, rows, adjusted),
		Bias:        g.BatchInput(inBias, tensor.Float32, rows, adjusted),
		LogScale:    g.BatchInput(inLogScale, tensor.Float32, rows),
		Top:         g.BatchInput(inTop, tensor.Int32, rows),
		MaxTop:      min(MaxTopLogProbs, gs.vocabulary),
	})
	g.Output(outIDs, chosen.IDs)
	g.Output(outLogProbs, chosen.LogProbs)
	g.Output(outTopIDs, chosen.TopIDs)
	g.Output(outTopLogProbs, chosen.TopLogProbs)
}

// Check returns the reason, if there is one, that the graphs cannot answer a request.
func (gs *Graphs) Check(r *Request) error {
	unknown := func(id int32) bool { return id < 0 || int(id) >= gs.vocabulary }
	if at := slices.IndexFunc(r.Prompt, unknown); at >= 0 {
		return fmt.Errorf("the prompt has token %d, but the model's ids are 0 to %d", r.Prompt[at], gs.vocabulary-1)
	}
	for id := range r.Bias {
		if unknown(id) {
			return fmt.Errorf("token %d has a bias, but the model's ids are 0 to %d", id, gs.vocabulary-1)
		}
	}
	switch {
	case len(r.Prompt) == 0:
		return errors.New("the prompt is empty; give some text to continue")
	case len(r.Prompt) >= gs.Context:
		return fmt.Errorf("%w: it has %d tokens, and the context length is %d", ErrPromptTooLong, len(r.Prompt), gs.Context)
	case len(r.Seeds) == 0:
		return errors.New("no answer is asked for; ask for 1 or more")
	}
	return r.Validate()
}
