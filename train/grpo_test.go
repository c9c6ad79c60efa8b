package train

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/run/rollout"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/reward"
	"github.com/shoal/shoal/tensor"
)

// sampling returns a run with steps of two prompts, which has five and so a short last step in each epoch.
func sampling(t *testing.T, trl settings) settings {
	var rows []settings
	for _, prompt := range []string{"x?", "zyz?", "xxxxy?", "yz?", "zzz?"} {
		rows = append(rows, settings{"prompt": prompt})
	}
	letters := settings{"type": "regex", "pattern": "[a-z]", "name": "letters"}
	return settings{
		"base_model": filepath.Join(preferenceDir, "base"), "datasets": dataOf(t, rows...), "curriculum_sampling": false,
		"rl": "grpo", "batch_size": 6, "micro_batch_size": 2, "max_steps": 4, "optimizer": "sgd", "learning_rate": 0.1,
		"trl": settings{
			"num_generations": 3, "max_completion_length": 5, "log_completions": true, "reward_funcs": []settings{letters},
		}.with(trl),
	}
}

func completionsIn(dir string) []byte {
	return must(os.ReadFile(filepath.Join(dir, record.CompletionsFile)))
}

func linesIn(t *testing.T, dir string) (lines []rollout.Line) {
	for text := range bytes.Lines(completionsIn(dir)) {
		lines = append(lines, rollout.Line{})
		check(t, json.Unmarshal(text, &lines[len(lines)-1]))
	}
	return lines
}

func TestGRPOSamplesAndTrainsAlikeOnAnyLayout(t *testing.T) {
	run := sampling(t, settings{"beta": 0.1, "temperature": 0.8})
	want := succeed(t, run).dir
	lines, perStep := linesIn(t, want), map[int]int{}
	for _, line := range lines {
		perStep[line.Step]++
	}
	if len(lines) != 21 || perStep[3] != 3 {
		t.Errorf("the steps have %v completions, want every prompt once in an epoch", perStep)
	}
	for ranks, layout := range map[int]settings{
		3: zero(3).with(settings{"batch_size": 2}),
		4: fsdpByTP().with(settings{"batch_size": 3, "micro_batch_size": 3}),
	} {
		got := succeedOn(t, ranks, run.with(layout)).dir
		sameTokens := func(a, b rollout.Line) bool { return slices.Equal(a.CompletionIDs, b.CompletionIDs) }
		if !slices.EqualFunc(linesIn(t, got), lines, sameTokens) {
			t.Errorf("%d ranks sample other completions", ranks)
		}
		for i, entry := range entries(t, got) {
			wantNear(t, "the gradient's norm", entry["grad_norm"].(float64), entries(t, want)[i]["grad_norm"].(float64), 1e-4)
		}
	}
	wantWords(t, string(must(os.ReadFile(filepath.Join(want, record.ReportFile)))), "rewards/letters/mean", "mean_length")
}

func TestGRPOResumesWithinARound(t *testing.T) {
	run := resumable(t, sampling(t, settings{"beta": 0.1, "num_iterations": 2, "generation_batch_size": 12})).with(settings{
		"adapter": "lora", "lora_target_linear": true, "max_steps": 8, "learning_rate": 1, "save_total_limit": 9,
	})
	want := succeed(t, elsewhere(t, run)).dir
	dir := stopAfter(t, 7, 1, run)
	if durable.Exists(checkpointIn(dir, 4), rollout.RoundFile) {
		t.Error("a checkpoint holds a round that is used up")
	}
	// As after a kill, the log has steps that the checkpoint lacks.
	succeed(t, run.with(settings{"resume_from_checkpoint": checkpointIn(dir, 2)}))
	wantSameBits(t, dir, want)
	if !bytes.Equal(completionsIn(dir), completionsIn(want)) {
		t.Errorf("the completions are\n%s\nwant\n%s", completionsIn(dir), completionsIn(want))
	}
	wantError(t, attempt(t, 1, run.with(sampling(t, nil)).with(settings{"max_steps": 9})).err, "cannot resume")
}

// runRewarded runs on two ranks with one more reward, which is told how often it has been called.
func runRewarded(t *testing.T, run settings, control *Control, score func(ctx context.Context, call int) (float64, error)) error {
	calls := 0
	own := reward.Func{Name: "own", Weight: 1, Score: func(ctx context.Context, samples []reward.Sample) ([]float64, error) {
		calls++
		value, err := score(ctx, calls)
		return slices.Repeat([]float64{value}, len(samples)), err
	}}
	cfg := must(configure(t, run.with(settings{"batch_size": 3, "micro_batch_size": 3})).WithRewards(own))
	_, err := Run(t.Context(), cfg, Options{Ranks: 2, Threads: 1, Control: control})
	return err
}

func TestAFailingRewardOrAStopSavesTheStepBefore(t *testing.T) {
	run := resumable(t, sampling(t, nil)).with(settings{"save_strategy": "no", "save_steps": nil})
	dir := run["output_dir"].(string)
	err := runRewarded(t, run, nil, func(_ context.Context, call int) (float64, error) {
		return map[bool]float64{true: math.NaN()}[call > 1], nil
	})
	wantError(t, err, "step 2", "own", "rows.jsonl", checkpointIn(dir, 1))
	if _, named := errors.AsType[*reward.Error](err); !named || errors.Is(err, ErrStopped) {
		t.Errorf("the error is a %T", err)
	}

	control := new(Control)
	err = runRewarded(t, run, control, func(ctx context.Context, call int) (float64, error) {
		if call == 2 {
			control.Stop()
			<-ctx.Done()
		}
		return 0, ctx.Err()
	})
	if !errors.Is(err, ErrStopped) || !slices.Equal(checkpoints(dir), []int{1, 2}) {
		t.Errorf("got %v, with the checkpoints %v", err, checkpoints(dir))
	}

	calm, sound := elsewhere(t, run), func(context.Context, int) (float64, error) { return 0, nil }
	check(t, runRewarded(t, run, nil, sound))
	check(t, runRewarded(t, calm, nil, sound))
	wantSameBits(t, dir, calm["output_dir"].(string))
}

func TestGRPOSavesNoWeightsThatCannotSample(t *testing.T) {
	for steps, when := range map[int]string{1: "after the last update", 2: "in sampling"} {
		o := attempt(t, 1, sampling(t, nil).with(settings{"learning_rate": 1e38, "max_steps": steps, "max_grad_norm": 0}))
		wantError(t, o.err, "diverged", when)
		wantNoModel(t, o.dir)
	}
}

func TestGRPOWithNothingToLearnChangesNothing(t *testing.T) {
	run := sampling(t, settings{"reward_funcs": []settings{{"type": "length", "max": 9}}, "num_generations": 2})
	o := succeed(t, run.with(settings{"batch_size": 12, "micro_batch_size": 12, "max_steps": 1}))
	wantWords(t, o.remarks, "room for 6 prompts", "each step has 10 completions")
	if m := o.logs[0]; m.Loss != 0 || m.GradNorm != 0 || m.Measures["frac_reward_zero_std"] != 1 {
		t.Errorf("the log is %+v", m)
	}
}

func TestANewRunLeavesNoEarlierSamples(t *testing.T) {
	dir := succeed(t, sampling(t, nil).with(settings{"max_steps": 1, "val_set_size": 1})).dir
	must(os.Stat(filepath.Join(dir, record.AnswersFile)))
	succeed(t, settings{"output_dir": dir, "overwrite_output_dir": true, "max_steps": 1})
	if durable.Exists(dir, record.CompletionsFile) || durable.Exists(dir, record.AnswersFile) {
		t.Error("they are still there")
	}
}

func TestOneUpdateARoundMakesOneSweepOverTheLogits(t *testing.T) {
	for _, temperature := range []float64{1, 0.7} {
		flops := func(iterations int) float64 {
			p := planned(t, 1, sampling(t, settings{"num_iterations": iterations, "temperature": temperature}))
			return p.Program.FLOPs(p.Graphs.MicroStep, nil)
		}
		const labels, vocabulary, width = 10, 257, 16
		if saved := flops(2) - flops(1); saved != 2*labels*vocabulary*width {
			t.Errorf("at the temperature %v, it saves %v FLOPs", temperature, saved)
		}
	}
}

// The objective sees how far the sampler's and the reference's log-probabilities are from the model's.
func TestTheSamplerAndTheReferenceAgreeWithTheModel(t *testing.T) {
	own := objective.Objective{Name: "REINFORCE", Rows: objective.Prompts, Means: func(b objective.Batch) objective.Means {
		gap := func(other graph.Value) objective.Mean {
			d := graph.Cast(graph.Sub(b.LogProbs(), other), tensor.Float32)
			return objective.Mean{Of: graph.Mul(d, d), Per: objective.Answer}
		}
		return objective.Means{
			objective.Loss: {Of: graph.Neg(graph.Mul(b.LogProbs(), b.ByLabel(b.Column(objective.Advantage))))},
			"sampled":      gap(b.SampledLogProbs()), "reference": gap(b.ReferenceLogProbs()),
		}
	}}
	run := sampling(t, settings{"temperature": 0.7}).with(settings{
		"max_steps": 3, "unfrozen_parameters": []string{"^model.embed_tokens.weight$[90:130]", "model.layers.1"},
	})
	var logs []Metrics
	log := func(m Metrics) { logs = append(logs, m) }
	must(Run(t.Context(), must(configure(t, run).WithObjective(own)), Options{Threads: 1, Log: log}))
	first, last := logs[0].Measures, logs[2].Measures
	if first["reference"] != 0 || last["reference"] < 1e-5 || last["sampled"] > 1e-10 {
		t.Errorf("the first step has %v, and the last %v", first, last)
	}
}
