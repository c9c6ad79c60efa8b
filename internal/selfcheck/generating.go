package selfcheck

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
	"github.com/shoal/shoal/train"
)

// answersEach is how many answers a request gets in a batch. Together they are more than it has room for at once.
const answersEach, batchSequences = 3, 5

func asking(question string) train.Request {
	return train.Request{Messages: []train.Message{{Role: "user", Content: question}}}
}

// variedRequests have prompts that end in different pages, and every kind of setting.
func variedRequests() []train.Request {
	requests := []train.Request{asking("A?"), asking("Which is it, A?"), asking("Which is it now, B?")}
	for i := range requests {
		r := &requests[i]
		r.Seed, r.MaxTokens, r.Temperature = int64(1+i), 10-2*i, 3
	}
	requests[1].TopK, requests[1].TopP, requests[1].MinP, requests[1].RepetitionPenalty = 40, 0.9, 0.01, 1.5
	requests[2].Bias = map[int32]float32{}
	for id := range int32(257) { // so many that a batch with this request is padded to another size than one without it
		requests[2].Bias[id] = float32(id % 3)
	}
	return requests
}

// withGenerator calls use with the result of a config's run.
func (t *Trial) withGenerator(cfg *train.Config, use func(*train.Generator) error) error {
	g, err := train.NewGenerator(t.ctx, cfg, t.trainOptions(), train.GeneratorOptions{ContextLength: 32, Sequences: batchSequences})
	if err != nil {
		return err
	}
	return errors.Join(use(g), g.Close())
}

// answerTogether makes all the requests at once.
func (t *Trial) answerTogether(g *train.Generator, requests []train.Request) ([][]train.Answer, error) {
	answers, failures := make([][]train.Answer, len(requests)), make([]error, len(requests))
	var all sync.WaitGroup
	for i, r := range requests {
		all.Go(func() { answers[i], failures[i] = g.GenerateMany(t.ctx, r, answersEach, nil) })
	}
	all.Wait()
	return answers, errors.Join(failures...)
}

// batches checks that a device samples what the CPU does, and that an answer has the same bits alone and in a batch.
func (t *Trial) batches(device *train.Generator, cpu *train.Config, dtype tensor.DType) error {
	requests := variedRequests()
	var want [][]train.Answer
	err := t.withGenerator(cpu, func(g *train.Generator) (err error) {
		want, err = t.answerTogether(g, requests)
		return err
	})
	if err != nil {
		return fmt.Errorf("on the CPU: %w", err)
	}
	got, err := t.answerTogether(device, requests)
	if err != nil {
		return err
	}
	for i, r := range requests {
		for j := range answersEach {
			t.answers(fmt.Sprintf("answer %d to request %d", j, i), got[i][j], want[i][j], dtype)
		}
		alone, err := device.Generate(t.ctx, r)
		if err != nil {
			return err
		}
		t.expect(slices.Equal(alone.LogProbs, got[i][0].LogProbs),
			"request %d has the log-probabilities %v alone, but %v in a batch", i, alone.LogProbs, got[i][0].LogProbs)
	}
	return nil
}

// answers compares two up to where they part, which only the roundings of 16 bits may make them do.
func (t *Trial) answers(what string, got, want train.Answer, dtype tensor.DType) {
	t.expect(dtype != tensor.Float32 || slices.Equal(got.Tokens, want.Tokens), "%s is %v, want %v", what, got.Tokens, want.Tokens)
	same := 0
	for same < min(len(got.Tokens), len(want.Tokens)) && got.Tokens[same] == want.Tokens[same] {
		same++
	}
	vector := func(a train.Answer) *tensor.Tensor { return tensor.FromFloat32s(a.LogProbs[:same], same) }
	within(opcases.Tolerances[dtype])(t, "the log-probabilities of "+what, vector(got), vector(want))
}
