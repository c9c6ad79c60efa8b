package train

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoal/shoal/internal/run/record"
)

const preferenceDir = "testdata/preference"

// A preferenceRun comes from TRL's own trainers, through reference/dpo_golden.py.
type preferenceRun struct {
	Name, Rows string
	Settings   settings
	Log        []map[string]float64
}

func preferenceRuns(t *testing.T) map[string]preferenceRun {
	runs := map[string]preferenceRun{}
	for _, r := range readJSON[[]preferenceRun](t, preferenceDir, "golden.json") {
		r.Settings = r.Settings.with(settings{
			"base_model": filepath.Join(preferenceDir, "base"), "micro_batch_size": 4,
			"datasets": []settings{{"path": filepath.Join(preferenceDir, r.Rows)}},
		})
		runs[r.Name] = r
	}
	return runs
}

// follow trains as TRL did, but for the changes, and compares the logs. A reward is a difference of log-probabilities, so its
// error goes by their size and not by its own.
func (r preferenceRun) follow(t *testing.T, ranks int, changes settings) {
	t.Helper()
	got := entries(t, succeedOn(t, ranks, r.Settings.with(changes)).dir)
	if len(got) != len(r.Log) {
		t.Fatalf("%d entries, want %d", len(got), len(r.Log))
	}
	for i, entry := range r.Log {
		for key, want := range entry {
			if value, ok := got[i][key].(float64); !ok || !(math.Abs(value-want) <= 1e-4*max(0.1, math.Abs(want))) {
				t.Errorf("%s at step %d is %v, want %v", key, i+1, got[i][key], want)
			}
		}
	}
}

func TestPreferencesFollowTRL(t *testing.T) {
	for name, run := range preferenceRuns(t) {
		t.Run(name, func(t *testing.T) { run.follow(t, 1, nil) })
	}
}

func TestPreferencesDoNotDependOnTheLayout(t *testing.T) {
	runs := preferenceRuns(t)
	for _, name := range []string{"mixed", "orpo", "kto"} {
		t.Run(name, func(t *testing.T) {
			run := runs[name]
			run.follow(t, 1, settings{"micro_batch_size": 1, "gradient_checkpointing": true})
			run.follow(t, 4, settings{"micro_batch_size": 1, "batch_size": 2, "tensor_parallel_size": 2, "dp_shard_size": 2})
			run.Log = run.Log[:1] // one pack holds the first step's rows
			run.follow(t, 1, settings{
				"sample_packing": true, "batch_size": 4, "sequence_len": 32, "max_steps": 1,
				"datasets": []settings{{"path": filepath.Join(preferenceDir, run.Rows), "split": "train[:4]"}},
			})
		})
	}
}

func TestPreferencesOnADevice(t *testing.T) {
	runs := preferenceRuns(t)
	for _, name := range []string{"mixed", "kto"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runs[name].follow(t, 1, onDevice(t))
		})
	}
}

// scoringSteps returns how many steps a run spends on its reference.
func scoringSteps(t *testing.T, run settings) (steps int) {
	t.Helper()
	must(Run(t.Context(), configure(t, run), Options{Threads: 1, Reference: func(Progress) { steps++ }}))
	return steps
}

func TestAResumedRunKeepsItsReference(t *testing.T) {
	runs := preferenceRuns(t)
	for _, name := range []string{"mixed", "kto"} {
		t.Run(name, func(t *testing.T) {
			run := resumable(t, runs[name].Settings.with(settings{
				"batch_size": 2, "micro_batch_size": 1, "max_steps": 7, "val_set_size": 2, "logging_steps": 3, "lr_scheduler": "constant",
			}))
			want := succeed(t, elsewhere(t, run)).dir
			stopAfter(t, 2, 1, run)
			if steps := scoringSteps(t, run); steps > 0 {
				t.Errorf("the reference was scored again, for %d steps", steps)
			}
			wantSameBits(t, run["output_dir"].(string), want)

			// This checkpoint knows only the first step's rows, and has weights that must not score the others.
			run = elsewhere(t, run)
			short := run.with(settings{"max_steps": 1, "save_steps": 1})
			succeed(t, short)
			if scoringSteps(t, run) == 0 {
				t.Error("the new steps were not scored")
			}
			if !sameBits(readWeights(t, run["output_dir"].(string)), readWeights(t, want)) {
				t.Error("a run that was lengthened ends elsewhere")
			}
		})
	}
}

func TestAnotherLossIsNotResumed(t *testing.T) {
	run := resumable(t, preferenceRuns(t)["sigmoid"].Settings.with(settings{"val_set_size": 0}))
	stopAfter(t, 1, 1, run)
	wantError(t, attempt(t, 1, run.with(settings{"rl_beta": 0.5})).err, "the objective", "beta 0.3", "beta 0.5")
}

func TestAnotherReferenceIsNotResumed(t *testing.T) {
	run := withLoRA(preferenceRuns(t)["sigmoid"].Settings)
	first, second := succeed(t, run).dir, succeed(t, run.with(settings{"max_steps": 1})).dir
	run = resumable(t, run.with(settings{"lora_model_dir": first}))
	stopAfter(t, 1, 1, run)
	wantError(t, attempt(t, 1, run.with(settings{"lora_model_dir": second})).err, "the reference's adapter")
	succeed(t, run)
}

func TestKTORefusesStepsOfOneRow(t *testing.T) {
	run := preferenceRuns(t)["kto"].Settings.with(settings{"batch_size": 1, "micro_batch_size": 1})
	wantError(t, attempt(t, 1, run).err, "a step has one row", "gradient_accumulation_steps")
	succeedOn(t, 2, run)
}

func TestAStopDoesNotWaitForTheReference(t *testing.T) {
	control, steps := new(Control), 0
	stop := func(Progress) {
		steps++
		control.Stop()
	}
	run := preferenceRuns(t)["sigmoid"].Settings.with(settings{"batch_size": 1, "micro_batch_size": 1, "max_steps": 4})
	_, err := Run(context.Background(), configure(t, run), Options{Ranks: 2, Control: control, Reference: stop})
	if !errors.Is(err, ErrStopped) || steps > 2 {
		t.Errorf("got %v after %d steps", err, steps)
	}
}

func TestPreferencesAreEvaluatedAlikeOnAnyLayout(t *testing.T) {
	runs := preferenceRuns(t)
	for _, name := range []string{"mixed", "kto"} {
		t.Run(name, func(t *testing.T) {
			run := withLoRA(runs[name].Settings).with(settings{
				"base_model": filepath.Join(preferenceDir, "base"), "test_datasets": runs[name].Settings["datasets"],
				"datasets": runs[name].Settings["datasets"], "eval_steps": 3, "learning_rate": 1, "lora_dropout": 0.5,
				"output_dir": t.TempDir(),
			})
			one := succeed(t, run)
			two := succeedOn(t, 2, elsewhere(t, run).with(settings{"batch_size": 2, "micro_batch_size": 1, "eval_batch_size": 3}))
			before, after := one.evaluations[0], one.evaluations[1]
			if before.Measures["rewards/margins"] != 0 || !(after.Measures["rewards/margins"] > 0.01) {
				t.Errorf("the margins do not rise from 0: %+v", one.evaluations)
			}
			compared := must(Evaluate(t.Context(), configure(t, run), Options{}, EvaluateOptions{}))[0]
			wantNear(t, "the base's loss", compared.Base.Loss, before.Loss, 1e-5)
			wantNear(t, "the tuned loss", compared.Tuned.Loss, after.Loss, 1e-5)
			wantNear(t, "the loss on two ranks", two.evaluations[1].Loss, after.Loss, 1e-4)
			for key, want := range after.Measures {
				wantNear(t, key, compared.Tuned.Measures[key], want, 1e-4)
				wantNear(t, fmt.Sprint(key, " on two ranks"), two.evaluations[1].Measures[key], want, 1e-3)
			}
			wantWords(t, one.remarks, "lora_dropout", "no effect")
			wantWords(t, string(must(json.Marshal(compared))), `"measures":{`, "rewards/chosen")
			wantWords(t, string(must(os.ReadFile(filepath.Join(one.dir, record.ReportFile)))), "rewards/margins", "eval_rewards/margins")
		})
	}
}
