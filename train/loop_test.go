package train

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/tensor"
)

func TestLossIsTheMeanOverAllLabelTokens(t *testing.T) {
	rows := settings{"datasets": dataOf(t, row(5, 1), row(12, 9)), "learning_rate": 0}
	alone := succeed(t, rows).logs
	want := (alone[0].Loss + 9*alone[1].Loss) / 10
	if meanOfMeans := (alone[0].Loss + alone[1].Loss) / 2; math.Abs(meanOfMeans-want) < 0.01 {
		t.Fatalf("these rows cannot tell the two means apart: %v and %v", want, meanOfMeans)
	}
	packed := succeed(t, rows.with(settings{"micro_batch_size": 2})).logs[0]
	split := succeed(t, rows.with(settings{"gradient_accumulation_steps": 2})).logs[0]
	wantNear(t, "the loss of one micro-batch", packed.Loss, want, 1e-6)
	wantNear(t, "the loss of two micro-batches", split.Loss, want, 1e-6)
	wantNear(t, "the norm of two micro-batches", split.GradNorm, packed.GradNorm, 1e-5)

	held := settings{"datasets": dataOf(t, row(3, 1), row(5, 1), row(12, 9)), "val_set_size": 2}
	wantNear(t, "the evaluation loss", succeed(t, held).evaluations[0].Loss, want, 1e-6)
}

func TestShortLastStepKeepsItsScale(t *testing.T) {
	logs := succeed(t, settings{
		"datasets":                    dataOf(t, slices.Repeat([]settings{row(9, 4)}, 5)...),
		"gradient_accumulation_steps": 2, "learning_rate": 0,
	}).logs
	if len(logs) != 3 {
		t.Fatalf("%d steps, want 3", len(logs))
	}
	for _, m := range logs[1:] {
		wantNear(t, "loss", m.Loss, logs[0].Loss, 1e-6)
		wantNear(t, "grad_norm", m.GradNorm, logs[0].GradNorm, 1e-6)
	}
}

func TestLoggedLossIsTheMeanSinceTheLastLine(t *testing.T) {
	each := succeed(t, settings{"max_steps": 5})
	sparse := succeed(t, settings{"max_steps": 5, "logging_steps": 3}).logs
	if len(sparse) != 2 || sparse[0].Step != 3 || sparse[1].Step != 5 {
		t.Fatalf("got %+v, want steps 3 and 5", sparse)
	}
	early, late := each.logs[0].Loss+each.logs[1].Loss+each.logs[2].Loss, each.logs[3].Loss+each.logs[4].Loss
	wantNear(t, "the first loss", sparse[0].Loss, early/3, 1e-12)
	wantNear(t, "the last loss", sparse[1].Loss, late/2, 1e-12)
	wantNear(t, "grad_norm", sparse[0].GradNorm, each.logs[2].GradNorm, 0)
	wantNear(t, "the run's loss", each.summary.Loss, (early+late)/5, 1e-12)
}

func TestOnlyConstantIgnoresWarmup(t *testing.T) {
	rates := map[string][]float64{"constant": {0.01, 0.01, 0.01}, "constant_with_warmup": {0, 0.005, 0.01}}
	for scheduler, want := range rates {
		for i, m := range succeed(t, settings{"lr_scheduler": scheduler, "warmup_steps": 2, "max_steps": 3}).logs {
			wantNear(t, "the rate of "+scheduler, m.LearningRate, want[i], 0)
		}
	}
}

func TestRowsWithNoLabel(t *testing.T) {
	// Truncation leaves only the prompt of the long row.
	cut := settings{"sequence_len": 16, "excess_length_strategy": "truncate", "micro_batch_size": 3}
	with := succeed(t, cut.with(settings{"datasets": dataOf(t, row(42, 2), row(9, 4), row(6, 0))}))
	without := succeed(t, cut.with(settings{"datasets": dataOf(t, row(9, 4))}))
	wantWords(t, with.remarks, "kept 1 of 3 rows", "2 with no label")
	wantNear(t, "loss", with.logs[0].Loss, without.logs[0].Loss, 0)

	none := attempt(t, 1, cut.with(settings{"datasets": dataOf(t, row(42, 2))}))
	wantError(t, none.err, "no row is left", "sequence_len")
}

func TestManyPackingsShareOneProgram(t *testing.T) {
	var rows []settings
	for tokens := 2; tokens < 52; tokens++ {
		rows = append(rows, row(tokens, tokens/2), row(3, 1))
	}
	p := planned(t, 1, settings{"datasets": dataOf(t, rows...), "micro_batch_size": 2})
	if shape := p.Graphs.Shape; shape.Tokens.Size() != 54 || shape.Labels.Size() != 26 {
		t.Errorf("compiled for %v and %v, want the largest micro-batch: 54 and 26", shape.Tokens, shape.Labels)
	}
	runPlanned(t, 50, p)
}

// runPlanned carries out a plan of that many steps. The loop has no way to compile, so all go through the plan's program.
func runPlanned(t *testing.T, steps int, planned *plan.Plan) {
	t.Helper()
	p := admitted(t, planned)
	end, err := p.run(t.Context(), comm.Alone())
	if summary := end.summary; err != nil || summary.Steps != steps || summary.SkippedSteps != 0 {
		t.Errorf("got %+v, %v; want %d steps", summary, err, steps)
	}
}

// admitted returns a process that is ready to run a plan.
func admitted(t *testing.T, planned *plan.Plan) *process {
	t.Helper()
	p := &process{options: Options{Control: new(Control)}, plan: planned, out: outdir.New(planned.Site, planned.Config)}
	t.Cleanup(func() { check(t, p.close()) })
	check(t, p.admit(t.Context()))
	return p
}

func TestSameBitsAtAnyThreadCount(t *testing.T) {
	var rows []settings
	for tokens := 60; tokens < 72; tokens++ {
		rows = append(rows, row(tokens, 40))
	}
	// Large enough for the kernels to split their work, and with dropout and shuffling on.
	model := settings{"n_embd": 96, "n_positions": 80, "vocab_size": 301, "resid_pdrop": 0.1, "attn_pdrop": 0.1}
	for _, bf16 := range []bool{false, true} {
		run := settings{
			"base_model": "testdata/gpt2/base", "reinit_weights": true, "overrides_of_model_config": model,
			"datasets": dataOf(t, rows...), "micro_batch_size": 3, "gradient_accumulation_steps": 2,
			"curriculum_sampling": false, "bf16": bf16,
		}
		one := succeed(t, run)
		for _, threads := range []int{2, 5} {
			many := attempt(t, threads, run)
			check(t, many.err)
			sameLog := slices.EqualFunc(one.logs, many.logs, func(a, b Metrics) bool {
				return a.Loss == b.Loss && a.GradNorm == b.GradNorm
			})
			if !sameLog || !sameBits(readWeights(t, one.dir), readWeights(t, many.dir)) {
				t.Errorf("bf16 %v: %d threads differ from one", bf16, threads)
			}
		}
	}
}

func TestDropoutActsInTrainingOnly(t *testing.T) {
	run := settings{
		"base_model": "testdata/gpt2/base", "datasets": dataOf(t, row(9, 8), row(8, 7)),
		"val_set_size": 1, "max_steps": 1,
	}
	plain := succeed(t, run)
	dropped := succeed(t, run.with(settings{"overrides_of_model_config": settings{"resid_pdrop": 0.5}}))
	wantNear(t, "the evaluation loss", dropped.evaluations[0].Loss, plain.evaluations[0].Loss, 0)
	if dropped.logs[0].Loss == plain.logs[0].Loss {
		t.Error("dropout left the training loss as it was")
	}
}

// poisoned returns a model for which any row with token 30 has a loss of NaN.
func poisoned(t *testing.T) string {
	return alterModel(t, tensor.Float32, func(weights map[string]*tensor.Tensor) {
		table := weights["model.embed_tokens.weight"]
		table.Float32s()[30*table.Shape()[1]] = float32(math.Inf(1))
	})
}

func TestSkippedStepChangesNothing(t *testing.T) {
	good, bad := row(5, 3), settings{"input_ids": []int{1, 30, 2}, "labels": []int{1, 30, 2}}
	for _, split := range []settings{{"micro_batch_size": 2}, {"gradient_accumulation_steps": 2}} {
		run := split.with(settings{"base_model": poisoned(t), "logging_steps": 100})
		calm := succeed(t, run.with(settings{"datasets": dataOf(t, good, good, good, good)}))
		hit := succeed(t, run.with(settings{"datasets": dataOf(t, good, good, bad, good, good, good)}))
		if !sameBits(readWeights(t, calm.dir), readWeights(t, hit.dir)) {
			t.Errorf("%v: the skipped step left a trace in the weights", split)
		}
		wantWords(t, hit.remarks, "step 2 was skipped")
		log := entries(t, hit.dir)
		if len(log) != 2 || log[0]["step"] != 2.0 || log[0]["skipped"] != true || log[0]["loss"] != nil {
			t.Fatalf("%v: got %v, want a line for the skipped step and one for the others", split, log)
		}
		wantNear(t, "the loss of the other steps", log[1]["loss"].(float64), calm.logs[0].Loss, 0)
		if hit.summary.SkippedSteps != 1 {
			t.Errorf("%v: the summary counts %d skipped steps", split, hit.summary.SkippedSteps)
		}
	}
}

func TestInfiniteNormKeepsJSONValidAndEndsTheRun(t *testing.T) {
	// The loss stays finite, but the squares of its gradient overflow.
	steep := alterModel(t, tensor.Float32, func(weights map[string]*tensor.Tensor) {
		weights["model.norm.weight"].Float32s()[0] = 1e25
	})
	for steps, wantSteps := range map[int]int{3: 3, 50: maxFailedInARow} {
		o := attempt(t, 1, settings{"base_model": steep, "max_steps": steps})
		wantError(t, o.err, "not finite", "learning_rate", "saved no model")
		wantNoModel(t, o.dir)
		if first := o.logs[0]; len(o.logs) != wantSteps || !math.IsInf(first.GradNorm, 1) || !arith.IsFinite(first.Loss) {
			t.Fatalf("got %d steps like %+v, want %d with an infinite norm", len(o.logs), first, wantSteps)
		}
		for _, entry := range []settings{entries(t, o.dir)[0], history(t, o.dir)[0]} {
			norm, has := entry["grad_norm"]
			if !has || norm != nil || entry["skipped"] != true || entry["loss"] == nil {
				t.Errorf("got %v, want a loss, a null norm and the flag", entry)
			}
		}
	}
}

func TestCancelKeepsTheLogs(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg := configure(t, settings{"gradient_accumulation_steps": 2})
	dir := cfg.settings.OutputDir
	_, err := Run(ctx, cfg, Options{Callbacks: Callbacks{Log: func(m Metrics) {
		if written := len(entries(t, dir)); written != m.Step {
			t.Errorf("metrics.jsonl has %d lines at step %d", written, m.Step)
		}
		if m.Step == 2 {
			cancel()
		}
	}}})
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "after step 2") {
		t.Errorf("got %v, want a cancellation after step 2", err)
	}
	if state := readJSON[trainerState](t, dir, record.StateFile); state.GlobalStep != 2 || state.MaxSteps != 9 {
		t.Errorf("the state is at step %d of %d, want 2 of 9", state.GlobalStep, state.MaxSteps)
	}
	wantNoModel(t, dir)
}
