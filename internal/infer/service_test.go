package infer

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/tensor"
)

func TestConcurrentCallersGetTheirOwnAnswers(t *testing.T) {
	b := batcher(t, windowed, tensor.Float32, Limits{Context: 50, Sequences: 4, CacheTokens: 100}, engine.Options{Threads: 1})
	requests := randomRequests(rand.New(rand.NewPCG(5, 6)), 12, 50)
	want, s := timeless(t, b, requests...), NewService(b, 0)
	var callers sync.WaitGroup
	for i, r := range requests {
		callers.Go(func() {
			streamed := make([][]int32, len(r.Seeds))
			got, err := s.Generate(t.Context(), r, func(p Piece) error {
				streamed[p.Answer] = append(streamed[p.Answer], p.Token)
				return nil
			})
			for j, a := range want[i] {
				if err != nil || !slices.Equal(got[j].LogProbs, a.LogProbs) || !slices.Equal(streamed[j], a.Tokens) {
					t.Errorf("request %d got %v and %v, want %v", i, streamed[j], err, a.Tokens)
				}
			}
		})
	}
	callers.Wait()
	s.Close()
}

func TestAFullQueueRefusesAndALeaverFreesItsPlace(t *testing.T) {
	const endless = 1 << 18
	s := NewService(zeroed(t, Limits{Context: endless, Sequences: 1}), 1)
	defer s.Close()
	short := Request{Prompt: []int32{1}, Seeds: []uint64{0}, MaxTokens: 2}
	_, err := s.Generate(t.Context(), Request{Prompt: []int32{1}, Seeds: make([]uint64, 2)}, func(Piece) error {
		_, err := s.Generate(t.Context(), short, nil)
		return err
	})
	if !errors.Is(err, ErrBusy) {
		t.Errorf("behind two endless answers: %v", err)
	}
	if got, err := s.Generate(t.Context(), short, nil); err != nil || len(got[0].Tokens) != 2 {
		t.Errorf("after their caller left: %v, %v", got, err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Generate(cancelled, short, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
	_, err = s.Generate(t.Context(), Request{Prompt: []int32{1}, Seeds: []uint64{0}}, func(Piece) error { s.Close(); return nil })
	if _, after := s.Generate(t.Context(), short, nil); !errors.Is(err, ErrClosed) || !errors.Is(after, ErrClosed) {
		t.Errorf("on closing: %v, and then %v", err, after)
	}
}

func TestLogitsThatAreNotFiniteFailOnlyTheirRequest(t *testing.T) {
	m := load("llama", tensor.Float32)
	graphs := NewGraphs(m, Limits{Context: 40, Sequences: 2}, nil)
	runner := start(t, "", m, engine.Options{Threads: 1}, graphs.All())
	embedding, _ := m.Embeddings()
	poisoned := tensor.New(tensor.Float32, embedding.Shape()...)
	poisoned.Float32s()[7*m.Width] = float32(math.NaN())
	if err := runner.Set(embedding.Pieces()[0].Variable, poisoned); err != nil || m.IsTied() {
		t.Fatal(err, m.IsTied())
	}
	s := NewService(NewBatcher(graphs, runner), 0)
	defer s.Close()
	for first, want := range []error{6: nil, 7: ErrNotFinite, 8: nil} {
		r := Request{Prompt: slices.Repeat([]int32{int32(first)}, 20-first), Seeds: make([]uint64, 2)}
		if _, err := s.Generate(t.Context(), r, nil); !errors.Is(err, want) {
			t.Errorf("token %d: got %v, want %v", first, err, want)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	graphs := NewGraphs(load("llama", tensor.Float32), Limits{Context: 4, Sequences: 1}, nil)
	nan := math.NaN()
	for words, change := range map[string]func(*Request){
		"the prompt is empty":        func(r *Request) { r.Prompt = nil },
		"the context length is 4":    func(r *Request) { r.Prompt = text(4) },
		"has token 37":               func(r *Request) { r.Prompt = []int32{1, 37} },
		"token -1 has a bias":        func(r *Request) { r.Bias = map[int32]float32{-1: 1} },
		"the bias of token 1 is NaN": func(r *Request) { r.Bias = map[int32]float32{1: float32(nan)} },
		"no answer":                  func(r *Request) { r.Seeds = nil },
		"top-k is -1":                func(r *Request) { r.TopK = -1 },
		"min-p is NaN":               func(r *Request) { r.MinP = nan },
		"repetition penalty is -1":   func(r *Request) { r.RepetitionPenalty = -1 },
		"presence penalty is NaN":    func(r *Request) { r.PresencePenalty = nan },
		"frequency penalty is 1e+40": func(r *Request) { r.FrequencyPenalty = 1e40 },
		"21 of the likeliest":        func(r *Request) { r.TopLogProbs = 21 },
		"a stop text is empty":       func(r *Request) { r.StopTexts = []string{"a", ""} },
	} {
		r := Request{Prompt: []int32{1}, Seeds: []uint64{0}}
		change(&r)
		if err := graphs.Check(&r); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}
