package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
	"github.com/shoal/shoal/reward"
	"github.com/shoal/shoal/tensor"
)

// A text may be longer in a reward model's template and tokens than in those of the model that wrote it.
const (
	lengthFactor   = 2
	templateTokens = 256
)

// A model is a sequence classifier, which runs in a program of its own on one rank.
type model struct {
	*assemble.Model
	at        site.Site
	tokenizer *tokenizer.Tokenizer
	template  func() (*chat.Encoder, error)
	pad       int32 // or -1
	room      int   // the most tokens in a run of the graph
	warnOfCut func()

	graph   *graph.Graph
	program *engine.Program
	runner  *engine.Runner // nil until it is needed
}

// rewardKeys puts a model's errors under its entry in the config.
type rewardKeys struct {
	config *config.Config
	key    string
}

func (rewardKeys) IsSet(string) bool { return false }

func (k rewardKeys) Errorf(_, format string, args ...any) error {
	return k.config.Errorf(k.key, format, args...)
}

func openModel(ctx context.Context, o Options, f config.RewardFunc) (_ *model, err error) {
	m, keys := &model{at: o.Site}, rewardKeys{o.Config, f.Key}
	if assemble.IsAdapter(f.Source) {
		return nil, keys.Errorf("", "%s holds an adapter; merge it with `shoal merge-lora`, and name the merged model", f.Source)
	}
	m.Model, err = assemble.Open(ctx, o.Site, assemble.Spec{
		Scope: "reward.", BaseModel: f.Source, Revision: f.Revision, Tokenizer: f.Tokenizer, Teaches: true, KeepPacked: true,
		Head: family.Head{Kind: family.SequenceClassifier, Classes: 1}, Working: assemble.SpecOf(o.Config).Working, Keys: keys,
	})
	if err != nil {
		return nil, fmt.Errorf("%w\n%s is taken for a reward model, since it is neither built in nor of the form module.function",
			err, f.Source)
	}
	if m.HasNewHead() {
		return nil, keys.Errorf("", "%s is not a sequence classifier with one output, so its scores would be random; "+
			"name a reward model, such as one that reward_model: true has trained", f.Source)
	}
	if err := m.openTokenizer(o.Config); err != nil {
		return nil, keys.Errorf("", "%w", err)
	}
	m.room = lengthFactor*o.Longest + templateTokens
	if context := m.Context(); context > 0 {
		m.room = min(m.room, context)
	}
	m.warnOfCut = sync.OnceFunc(func() {
		o.Site.Warning(keys.Errorf("", "a text has more than the %d tokens that this reward model reads, so its start is left out; "+
			"shorter prompts or completions would avoid that", m.room).Error())
	})
	m.build()
	m.program, err = engine.Compile(engine.Options{Device: o.Device, Threads: o.Site.ProcessThreads(), Unfused: !o.Config.Compile},
		m.graph)
	if err != nil {
		return nil, keys.Errorf("", "compiling %s: %w", f.Source, err)
	}
	return m, nil
}

func (m *model) openTokenizer(c *config.Config) (err error) {
	m.tokenizer, err = m.Vocab.Tokenizer()
	if err != nil {
		return err
	}
	m.template = sync.OnceValues(func() (*chat.Encoder, error) {
		return chat.New(m.tokenizer, m.TokenizerDir, c.TemplateVariables())
	})
	m.pad = -1
	if id, ok := m.tokenizer.Pad(); ok {
		m.pad = id
	} else if id, ok := m.tokenizer.EOS(); ok { // as in TRL
		m.pad = id
	}
	return nil
}

func (m *model) build() {
	g, tokens := graph.New("reward"), graph.Dynamic("tokens", m.room)
	states := m.Hidden(g.Input("ids", tensor.Int32, tokens), g.Input("positions", tensor.Int32, tokens))
	g.Output("scores", m.Scores(states, g.Input("ends", tensor.Int32, graph.Dynamic("texts", maxTexts))))
	m.graph = g
}

// maxTexts is the most texts in a run of the graph.
const maxTexts = 16

// withWeights opens the weights for the time of a call.
func (m *model) withWeights(ctx context.Context, use func(*weights.Initial) error) error {
	w, err := weights.Open(ctx, m.at, m.Model)
	if err != nil {
		return err
	}
	return errors.Join(use(w), w.Close())
}

func (m *model) content(ctx context.Context) (content string, err error) {
	err = m.withWeights(ctx, func(w *weights.Initial) (err error) {
		content, err = w.Content(ctx)
		return err
	})
	return content, err
}

func (m *model) load(ctx context.Context) error {
	if m.runner != nil {
		return nil
	}
	err := m.withWeights(ctx, func(w *weights.Initial) (err error) {
		m.runner, err = m.program.Start()
		if err != nil {
			return err
		}
		return w.Load(ctx, m.runner)
	})
	if err != nil {
		return errors.Join(err, m.close())
	}
	return nil
}

func (m *model) close() (err error) {
	if m.runner != nil {
		err = m.runner.Close()
	}
	m.runner = nil
	return err
}

func (m *model) check(ctx context.Context, rows iter.Seq[reward.Sample]) error {
	for row := range rows {
		if _, err := m.text(row); cmp.Or(ctx.Err(), err) != nil {
			return cmp.Or[error](ctx.Err(), &reward.Error{Sample: &row, Err: err})
		}
	}
	return m.load(ctx)
}

// text returns what TRL gives a reward model to read.
func (m *model) text(s reward.Sample) (string, error) {
	completion := strings.ToValidUTF8(s.Completion, "\uFFFD")
	if len(s.Messages) == 0 {
		return s.Prompt + completion, nil
	}
	template, err := m.template()
	if err != nil {
		return "", fmt.Errorf("the prompt is a conversation, and the reward model's template is needed for that: %w", err)
	}
	return template.Answered(s.Messages, completion)
}

// encode returns a sample's tokens up to the one that transformers scores, which is the last that is not padding.
func (m *model) encode(s reward.Sample) ([]int32, error) {
	text, err := m.text(s)
	if err != nil {
		return nil, err
	}
	ids, err := m.tokenizer.Append(nil, text)
	switch {
	case err != nil:
		return nil, err
	case len(ids) == 0:
		return nil, errors.New("the prompt and the completion are both empty, so there is nothing to score")
	case int(slices.Max(ids)) >= m.Vocabulary:
		return nil, fmt.Errorf("the text has the token %d, but the model has only %d; give it its own tokenizer",
			slices.Max(ids), m.Vocabulary)
	}
	for len(ids) > 1 && ids[len(ids)-1] == m.pad {
		ids = ids[:len(ids)-1]
	}
	if len(ids) > m.room {
		m.warnOfCut()
	}
	return ids[max(0, len(ids)-m.room):], nil
}

// score has no time limit, since the work is shoal's own and always ends.
func (m *model) score(ctx context.Context, samples []reward.Sample, _ call) (scores []float64, _ error) {
	if err := m.load(ctx); err != nil {
		return nil, err
	}
	var ids, positions, ends []int32
	flush := func() error {
		outputs, err := m.runner.Run(m.graph, engine.Tensors{
			"ids": feed.Vector(ids...), "positions": feed.Vector(positions...), "ends": feed.Vector(ends...),
		})
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		for _, score := range outputs["scores"].Float32s() {
			scores = append(scores, float64(score))
		}
		ids, positions, ends = nil, nil, nil
		return nil
	}
	for i, s := range samples {
		text, err := m.encode(s)
		if err != nil {
			return nil, &reward.Error{Sample: &samples[i], Err: err}
		}
		if len(ids)+len(text) > m.room || len(ends) == maxTexts {
			if err := flush(); err != nil {
				return nil, err
			}
		}
		for position := range text {
			positions = append(positions, int32(position))
		}
		ids = append(ids, text...)
		ends = append(ends, int32(len(ids)-1))
	}
	err := flush()
	return scores, err
}
