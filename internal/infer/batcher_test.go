package infer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// hybrid has convolutions, the delta rule, experts and an indexer, and windowed has attention in a window.
const hybrid, windowed = "qwen4_text", "qwen2"

func batcher(t *testing.T, name string, working tensor.DType, limits Limits, options engine.Options) *Batcher {
	m := load(name, working)
	graphs := NewGraphs(m, limits, nil)
	return NewBatcher(graphs, start(t, name, m, options, graphs.All()))
}

// timeless returns the answers to some requests, without the times that they took.
func timeless(t *testing.T, b *Batcher, requests ...Request) [][]Answer {
	t.Helper()
	all, err := b.AnswerAll(t.Context(), requests, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, answers := range all {
		for i := range answers {
			answers[i].FirstToken, answers[i].Runtime = 0, 0
		}
	}
	return all
}

func text(length int) []int32 {
	ids := make([]int32, length)
	for i := range ids {
		ids[i] = int32(i * i % 37)
	}
	return ids
}

func TestGreedyTokensAreThoseOfTransformers(t *testing.T) {
	eachGolden(t, func(t *testing.T, want golden) {
		whole := slices.Concat(want.Prompt, want.Tokens)
		var requests []Request // each is given more of the answer, so the text is cut in many ways
		for _, given := range []int{0, 13, 8, 9, 23} {
			requests = append(requests, Request{Prompt: whole[:len(want.Prompt)+given], Seeds: []uint64{0}})
		}
		for _, unfused := range []bool{false, true} {
			b := batcher(t, want.Model, tensor.Float32, Limits{Context: len(whole), Sequences: 3}, engine.Options{Unfused: unfused})
			for i, answers := range timeless(t, b, requests...) {
				got, given := answers[0], len(requests[i].Prompt)-len(want.Prompt)
				near := func(a float32, b float64) bool { return math.Abs(float64(a)-b) <= 1e-5 }
				if !slices.Equal(got.Tokens, want.Tokens[given:]) || !slices.EqualFunc(got.LogProbs, want.LogProbs[given:], near) {
					t.Fatalf("unfused=%v, after %d tokens: got %v at %v, want %v at %v",
						unfused, given, got.Tokens, got.LogProbs, want.Tokens[given:], want.LogProbs[given:])
				}
			}
			requests = requests[:1]
		}
	})
}

// randomRequests returns some whose prompts often share their starts, or continue one another.
func randomRequests(random *rand.Rand, count, context int) (requests []Request) {
	for range count {
		prompt := text(1 + random.IntN(context-1))
		for i := random.IntN(2 * len(prompt)); i < len(prompt); i++ {
			prompt[i] = random.Int32N(37)
		}
		r := Request{Prompt: prompt, MaxTokens: random.IntN(40), StopTokens: []int32{5}, TopLogProbs: random.IntN(3)}
		r.Sampling = []Sampling{
			{}, {Temperature: 1}, {Temperature: 0.7, TopK: 9, TopP: 0.9, MinP: 0.01},
			{Temperature: 1, RepetitionPenalty: 1.3, FrequencyPenalty: 0.5, Bias: map[int32]float32{5: -100, 7: 1}},
		}[random.IntN(4)]
		for range 1 + random.IntN(4) {
			r.Seeds = append(r.Seeds, random.Uint64())
		}
		requests = append(requests, r)
	}
	return requests
}

func wantNothingHeld(t *testing.T, b *Batcher) {
	t.Helper()
	b.cache.makeRoom(&b.cache.pages, math.MaxInt)
	for _, s := range []stock{b.cache.pages, b.cache.slots} {
		if len(s.free) != len(s.holders) {
			t.Errorf("only %d of %d are free", len(s.free), len(s.holders))
		}
	}
}

func TestAnAnswerDoesNotDependOnItsCompany(t *testing.T) {
	const context = 70
	for name, working := range map[string]tensor.DType{hybrid: tensor.Float32, windowed: tensor.BFloat16} {
		t.Run(name, func(t *testing.T) {
			requests := randomRequests(rand.New(rand.NewPCG(1, 2)), 14, context)
			alone := batcher(t, name, working, Limits{Context: context, Sequences: 1}, engine.Options{Threads: 1})
			want := make([][]Answer, len(requests))
			for i, r := range requests {
				for _, seed := range requests[i].Seeds {
					r.Seeds = []uint64{seed}
					want[i] = append(want[i], timeless(t, NewBatcher(alone.graphs, alone.runner), r)[0]...)
				}
			}
			for _, limits := range []Limits{{context, 1, 0}, {context, 19, 0}, {context, 5, 1}, {context, 8, 2 * context}} {
				b := batcher(t, name, working, limits, engine.Options{Threads: 2})
				for i, got := range timeless(t, b, requests...) {
					if !reflect.DeepEqual(got, want[i]) {
						t.Fatalf("with %+v, request %d got %+v, but alone %+v", limits, i, got, want[i])
					}
				}
				wantNothingHeld(t, b)
			}
		})
	}
}

// drive answers requests, and calls watch with each task before it is done.
func drive(t *testing.T, b *Batcher, watch func(task), requests ...Request) [][]Answer {
	t.Helper()
	return must(b.AnswerAll(t.Context(), requests, func(next byte) (byte, error) { watch(next); return next, nil }, nil))
}

func TestAFullCachePutsOutTheYoungestAndLosesNothing(t *testing.T) {
	const context = 100
	r := Request{Prompt: text(3), Sampling: Sampling{Temperature: 1}, Seeds: []uint64{1, 2, 3}}
	want := timeless(t, batcher(t, hybrid, tensor.Float32, Limits{Context: context, Sequences: 3}, engine.Options{}), r)[0]
	b, putOut := batcher(t, hybrid, tensor.Float32, Limits{context, 3, context}, engine.Options{}), false
	got := drive(t, b, func(task) { putOut = putOut || len(b.waiting) > 0 && len(b.waiting[0].answer) > 0 }, r)[0]
	for i := range want {
		if !putOut || len(got[i].Tokens) != context-3 || !slices.Equal(got[i].LogProbs, want[i].LogProbs) {
			t.Errorf("put out: %v; answer %d is %v, want %v", putOut, i, got[i].Tokens, want[i].Tokens)
		}
	}
	wantNothingHeld(t, b)
}

func TestASharedStartIsReadOnce(t *testing.T) {
	long := text(60)
	other := append(slices.Clone(long[:37]), 1, 2, 3)
	// The last token of each prompt is decoded. A recurrent state serves only a prompt that continues it.
	for _, c := range []struct {
		name     string
		stepwise bool
		want     int
	}{{windowed, false, 49 + 10 + 2}, {hybrid, true, 49 + 10 + 39}, {hybrid, false, 49 + 59 + 39}} {
		b, read, steps := batcher(t, c.name, tensor.Float32, Limits{Context: 64, Sequences: 10}, engine.Options{}), 0, 0
		b.cache.stepwise = b.cache.stepwise && c.stepwise
		watch := func(next task) {
			if next&readTask != 0 {
				read += len(b.reading.tokens) - b.reading.read
			}
			if next&decodeTask != 0 {
				steps++
			}
		}
		drive(t, b, watch, Request{Prompt: long[:50], Seeds: make([]uint64, 8), MaxTokens: 4},
			Request{Prompt: long, Seeds: []uint64{0}}, Request{Prompt: other, Seeds: []uint64{0}, MaxTokens: 4})
		if read != c.want || steps != 4 {
			t.Errorf("%+v: it read %d tokens, and made %d steps in place of 4", c, read, steps)
		}
	}
}

// The sampler's log-probabilities are the trainer's, also after a prompt that is read in several runs.
func TestLogProbsAreThoseOfTheWholeText(t *testing.T) {
	const answered, temperature = 20, 0.5
	prompt := text(2*promptChunk + 3)
	for working, tolerance := range map[tensor.DType]float64{tensor.Float32: 2e-5, tensor.BFloat16: 6e-2} {
		m, whole, tokens := load(windowed, working), graph.New("whole"), graph.Fixed(len(prompt)+answered)
		logits := m.Logits(m.Hidden(whole.Input(feed.IDs, tensor.Int32, tokens), whole.Iota(tokens)))
		whole.Output("losses", graph.CrossEntropy(graph.Scale(logits, 1/temperature), whole.Input(feed.Labels, tensor.Int32, tokens)))
		graphs := NewGraphs(m, Limits{Context: tokens.Size(), Sequences: 1}, nil)
		runner := start(t, windowed, m, engine.Options{}, append(graphs.All(), whole))
		r := Request{Prompt: prompt, Sampling: Sampling{Temperature: temperature, TopK: 5}, Tempered: true, Seeds: []uint64{1}}
		got := timeless(t, NewBatcher(graphs, runner), r)[0][0]
		ids := slices.Concat(prompt, got.Tokens, []int32{0})
		losses := must(runner.Run(whole, engine.Tensors{
			feed.IDs: feed.Vector(ids[:len(ids)-1]...), feed.Labels: feed.Vector(ids[1:]...),
		}))["losses"].Float32s()[len(prompt)-1:][:answered]
		if !slices.EqualFunc(got.LogProbs, losses, func(a, b float32) bool { return math.Abs(float64(a+b)) <= tolerance }) {
			t.Errorf("%v: the log-probabilities are %v, but the losses %v", working, got.LogProbs, losses)
		}
	}
}

// zeroed returns a batcher whose model gives every token the same logit.
func zeroed(t *testing.T, limits Limits) *Batcher {
	m := load("llama", tensor.Float32)
	graphs := NewGraphs(m, limits, nil)
	return NewBatcher(graphs, start(t, "", m, engine.Options{Threads: 1}, graphs.All()))
}

func TestPenaltiesCountTheAnswerAndBiasesAdd(t *testing.T) {
	b := zeroed(t, Limits{Context: 8, Sequences: 2})
	bias := map[int32]float32{3: 2.5, 9: 1.2}
	for want, s := range map[string]Sampling{
		"[3 3 3 3 3 3]": {Bias: bias},
		"[3 9 3 3 3 3]": {Bias: bias, PresencePenalty: 2},
		"[3 3 9 3 9 0]": {Bias: bias, FrequencyPenalty: 1},
		"[0 1 2 3 4 5]": {PresencePenalty: 0.1},
	} {
		if got := timeless(t, b, Request{Prompt: []int32{0, 3}, Sampling: s, Seeds: []uint64{0}})[0][0]; fmt.Sprint(got.Tokens) != want {
			t.Errorf("%+v gives %v, want %s", s, got.Tokens, want)
		}
	}
	a := newAdjustments(&Sampling{RepetitionPenalty: 2, Bias: map[int32]float32{1: 5}}, []int32{4, 4, 2})
	a.add(6)
	if got := fmt.Sprint(a.ids, a.penalty, a.bias); got != "[1 4 2 6] [1 2 2 2] [5 0 0 0]" {
		t.Errorf("the repetition penalty gives %s", got)
	}
}

func TestEveryDrawHasItsOwnNumber(t *testing.T) {
	const answers, length, vocabulary = 64, 58, 37
	r := Request{Prompt: []int32{1}, Sampling: Sampling{Temperature: 1}, MaxTokens: length}
	for seed := range uint64(answers) {
		r.Seeds = append(r.Seeds, seed)
	}
	all := timeless(t, zeroed(t, Limits{Context: 64, Sequences: answers}), r)[0]
	var asLast, asNeighbour, asNeighboursLast float64
	count := func(n *float64, a, b int32) {
		if a == b {
			*n++
		}
	}
	for i, a := range all[1:] {
		for at := 1; at < length; at++ {
			count(&asLast, a.Tokens[at], a.Tokens[at-1])
			count(&asNeighbour, a.Tokens[at], all[i].Tokens[at])
			count(&asNeighboursLast, a.Tokens[at-1], all[i].Tokens[at])
		}
	}
	want := float64(answers-1) * (length - 1) / vocabulary
	for _, got := range []float64{asLast, asNeighbour, asNeighboursLast} {
		if math.Abs(got-want) > 4*math.Sqrt(want) {
			t.Errorf("tokens repeat %v, %v and %v times, want about %.0f", asLast, asNeighbour, asNeighboursLast, want)
		}
	}
}

func TestRanksRunEachOthersGraphsAndStopTogether(t *testing.T) {
	b := batcher(t, hybrid, tensor.Float32, Limits{Context: 40, Sequences: 3}, engine.Options{})
	requests := randomRequests(rand.New(rand.NewPCG(3, 4)), 4, 40)
	want, rounds := timeless(t, b, requests...), 0
	busy := func(next byte) (byte, error) {
		rounds++
		if next == 0 && rounds > 200 {
			return 0, nil
		}
		return copyTask | readTask | decodeTask, nil
	}
	for i, answers := range must(NewBatcher(b.graphs, b.runner).AnswerAll(t.Context(), requests, busy, nil)) {
		if !slices.Equal(answers[0].LogProbs, want[i][0].LogProbs) {
			t.Errorf("beside a busy rank, request %d got %v, want %v", i, answers[0].Tokens, want[i][0].Tokens)
		}
	}
	for theirs, want := range map[task]error{stopTask: context.Canceled, failTask: ErrNotFinite} {
		_, err := b.AnswerAll(t.Context(), requests, func(next byte) (byte, error) { return next | theirs, nil }, nil)
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

// A copy of the cache at each token would make decoding as slow as the cache is large.
func TestTheCacheIsUpdatedInPlace(t *testing.T) {
	for _, name := range []string{"llama", hybrid, "falcon_h1"} {
		workspace := func(sequences, cacheTokens int) int64 {
			m := must(family.Load(filepath.Join(modelsDir, name), nil, tensor.Float32))
			graphs := NewGraphs(m, Limits{256, sequences, cacheTokens}, nil)
			return must(engine.Compile(engine.Options{Threads: 1}, graphs.All()...)).Memory().Workspace
		}
		if small, large := workspace(64, 256), workspace(64, 0); small != large {
			t.Errorf("%s has a workspace of %d bytes with a small cache, and %d with a large one", name, small, large)
		}
	}
}
