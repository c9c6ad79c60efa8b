package rollout

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/base/splitmix"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/task"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/reward"
)

// RoundFile is the name under which a checkpoint holds the round that its next step trains on, if that is sampled already.
const RoundFile = "samples.json"

// ErrUnjudged is matched by the error of a round that has no scores. All ranks get it together, so they can still save.
var ErrUnjudged = errors.New("the completions could not be scored")

// A Source makes the steps of one rank. All ranks must make the same calls.
type Source struct {
	*Feed
	Rank     *comm.Rank
	DataRank int
	// Sample answers a data rank's requests with the present weights.
	Sample func(ctx context.Context, requests []infer.Request, progress func(done int)) ([][]infer.Answer, error)
	// Only rank 0 has these. Log is told of each round once it is judged.
	Judge *judge.Judge
	Log   func([]Line) error

	held *round
}

// Step returns the rank's share of step n, and first samples a round if the step needs a new one.
func (s *Source) Step(ctx context.Context, n int) (feed.Step, error) {
	var measures map[string]float64
	if !s.serves(s.held, n) {
		r, queries, err := s.sample(ctx, n, s.MaxCompletion)
		if err != nil {
			return feed.Step{}, err
		}
		measures, err = s.judge(ctx, n, r, queries)
		if err != nil {
			return feed.Step{}, err
		}
		s.held = r
	}
	step := s.step(s.held, n, s.DataRank)
	step.Measures = measures
	return step, nil
}

// Try samples the first token of each completion for step n, which fails if the weights are wrecked.
func (s *Source) Try(ctx context.Context, n int) error {
	_, _, err := s.sample(ctx, n, 1)
	return err
}

// A share is some of a round's completions, from an index on.
type share struct {
	First       int
	Completions []completion
}

// sample returns the round of step n, with its prompts' rows. Each data rank samples an equal run of its completions.
func (s *Source) sample(ctx context.Context, n, maxTokens int) (*round, []dataset.Query, error) {
	index, first := s.roundOf(n)
	rows, r := s.rowsOf(index), &round{First: first}
	total := len(rows) * s.Generations
	own, end := share{First: total * s.DataRank / s.dataRanks}, total*(s.DataRank+1)/s.dataRanks
	var queries []dataset.Query
	var requests []infer.Request
	for i, row := range rows {
		q, _ := s.prompts.Query(row) // every such row is one
		queries, r.Groups = append(queries, q), append(r.Groups, group{q.IDs, make([]completion, s.Generations)})
		request := s.request(q.IDs, maxTokens)
		for k := max(0, own.First-i*s.Generations); k < min(s.Generations, end-i*s.Generations); k++ {
			request.Seeds = append(request.Seeds, s.seedOf(first, row, k))
		}
		if len(request.Seeds) > 0 {
			requests = append(requests, request)
		}
	}
	answers, err := s.Sample(ctx, requests, nil)
	if err != nil {
		return nil, nil, err
	}
	for _, ofRequest := range answers {
		for _, a := range ofRequest {
			own.Completions = append(own.Completions, completion{IDs: a.Tokens, LogProbs: a.LogProbs, Ended: a.Ended})
		}
	}
	shares, err := comm.ShareValue(s.Rank, own)
	all := r.completions()
	for _, other := range shares {
		for i, c := range other.Completions {
			*all[other.First+i] = c
		}
	}
	return r, queries, err
}

func (s *Source) request(prompt []int32, maxTokens int) infer.Request {
	r := s.Format.Request(prompt)
	r.MaxTokens, r.Tempered = min(maxTokens, s.context-len(prompt)), true
	r.Sampling = infer.Sampling{
		Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, RepetitionPenalty: s.RepetitionPenalty,
	}
	return r
}

// seedOf decides the samples of every seeded run, so it must not change.
func (f *Feed) seedOf(step, row, sample int) uint64 {
	seed := f.seed
	for _, counter := range []int{step, row, sample} {
		seed = splitmix.After(splitmix.Scramble(seed), uint64(counter)+1)
	}
	return seed
}

// judge has rank 0 score a round, and gives every rank its advantages. Only rank 0 gets the measures.
func (s *Source) judge(ctx context.Context, n int, r *round, queries []dataset.Query) (map[string]float64, error) {
	var v verdict
	var samples []reward.Sample
	var failure error
	if s.Judge != nil {
		for i, c := range r.completions() {
			samples = append(samples, task.Sample(queries[i/s.Generations], s.Format.Tokenizer, c.IDs))
		}
		var scores judge.Scores
		scores, failure = s.Judge.Score(ctx, samples, judge.State{Step: n, Steps: s.steps, Epoch: s.EpochAfter(n - 1)})
		if failure == nil {
			v = weigh(s.GRPOOptions, scores, s.Judge.Weights)
		}
	}
	advantages, err := comm.ShareValue(s.Rank, v.advantages)
	switch {
	case err != nil:
		return nil, err
	case failure != nil:
		return nil, fmt.Errorf("%w: %w", ErrUnjudged, failure)
	case len(advantages[0]) == 0:
		return nil, ErrUnjudged
	}
	for i, c := range r.completions() {
		c.Advantage = advantages[0][i]
	}
	if s.Judge == nil {
		return nil, nil
	}
	return measure(r, v, s.Judge.Names), s.Log(s.lines(n, r, queries, samples, v))
}

// AddTo adds a RoundFile to the files of a checkpoint after that many steps, if it needs one.
func (s *Source) AddTo(files map[string][]byte, done int) (err error) {
	if s.serves(s.held, done) {
		files[RoundFile], err = json.Marshal(s.held)
	}
	return err
}

// Restore takes in the round that a checkpoint holds, if any.
func (s *Source) Restore(from *checkpoint.Checkpoint) error {
	if !from.HasFile(RoundFile) {
		return nil
	}
	text, err := from.ReadFile(RoundFile)
	if err == nil {
		err = json.Unmarshal(text, &s.held)
	}
	if err != nil {
		return fmt.Errorf("%s in %s: %w", RoundFile, from.Dir, err)
	}
	return nil
}
