package train

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/rollout"
	"github.com/shoal/shoal/reward"
)

const grpoDir = "testdata/grpo"

// A grpoRun comes from TRL's GRPOTrainer, through reference/grpo_golden.py.
type grpoRun struct {
	Name          string
	Settings, TRL settings
	Log           []map[string]float64
	LogProbs      [][]float32 // of each completion in turn, if they are used again
}

// A givenGroup is a row with the completions that TRL was given for it.
type givenGroup struct {
	Prompt      string `json:"prompt"`
	Completions []struct {
		IDs    []int32    `json:"ids"`
		Scores []*float64 `json:"scores"`
	} `json:"samples"`
}

type givenGroups map[string]givenGroup

func (groups givenGroups) reward(name string, k int, weight float64) reward.Func {
	score := func(_ context.Context, samples []reward.Sample) ([]float64, error) {
		scores := slices.Repeat([]float64{reward.None}, len(samples))
		for i, s := range samples {
			given := groups[s.Prompt].Completions
			if score := given[i%len(given)].Scores[k]; score != nil {
				scores[i] = *score
			}
		}
		return scores, nil
	}
	return reward.Func{Name: name, Weight: weight, Score: score}
}

// answer stands in for sampling. It takes the completions' log-probabilities off the run's list.
func (groups givenGroups) answer(run *grpoRun, f *infer.Format, r infer.Request) (answers []infer.Answer) {
	for _, c := range groups[f.Tokenizer.Decode(r.Prompt, true)].Completions {
		a := infer.Answer{Tokens: c.IDs, Ended: slices.Contains(r.StopTokens, c.IDs[len(c.IDs)-1])}
		if len(run.LogProbs) > 0 {
			a.LogProbs, run.LogProbs = run.LogProbs[0][:len(c.IDs)], run.LogProbs[1:]
		}
		answers = append(answers, a)
	}
	return answers
}

// follow makes the steps of a run as its loop would, and returns what they measure.
func (groups givenGroups) follow(ctx context.Context, cfg *Config, run grpoRun, rank *comm.Rank) (log []map[string]float64) {
	p := &process{options: Options{Threads: 1, Control: new(Control)}, ready: make(chan struct{})}
	p.setUp(ctx, cfg, site.Of(rank))
	w := must(must(p, p.err).newWorker(ctx, rank))
	defer func() { _, _ = w.runner.Close(), p.close() }()
	w.sampler.Log = func([]rollout.Line) error { return nil }
	w.sampler.Sample = func(_ context.Context, requests []infer.Request, _ func(int)) (all [][]infer.Answer, _ error) {
		for _, r := range requests {
			all = append(all, groups.answer(&run, w.sampler.Format, r))
		}
		return all, nil
	}
	for n := range run.Log {
		done := must(w.step(ctx, n))
		done.Others["loss"], done.Others["grad_norm"] = done.Loss, done.GradNorm
		log = append(log, done.Others)
	}
	return log
}

func TestGRPOFollowsTRL(t *testing.T) {
	rows, groups := filepath.Join(grpoDir, "prompts.jsonl"), givenGroups{}
	for line := range bytes.Lines(must(os.ReadFile(rows))) {
		var g givenGroup
		check(t, json.Unmarshal(line, &g))
		groups[g.Prompt] = g
	}
	for i, run := range readJSON[[]grpoRun](t, grpoDir, "golden.json") {
		t.Run(run.Name, func(t *testing.T) {
			weights := run.TRL["reward_weights"].([]any)
			delete(run.TRL, "reward_weights")
			cfg := must(configure(t, run.Settings.with(settings{
				"base_model": filepath.Join(preferenceDir, "base"), "datasets": []settings{{"path": rows}},
				"rl": "grpo", "trl": run.TRL, "micro_batch_size": []int{6, 2, 3}[i%3],
			})).WithRewards(groups.reward("first", 0, weights[0].(float64)), groups.reward("second", 1, weights[1].(float64))))
			var got []map[string]float64
			check(t, comm.Launch(t.Context(), comm.Options{Ranks: 1}, func(ctx context.Context, rank *comm.Rank) error {
				got = groups.follow(ctx, cfg, run, rank)
				return nil
			}))
			near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-4*max(0.1, math.Abs(b)) }
			for n, want := range run.Log {
				if !maps.EqualFunc(got[n], want, near) {
					t.Errorf("step %d has\n%v, want\n%v", n+1, got[n], want)
				}
			}
		})
	}
}
