package train

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/durable/durabletest"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// resumable returns the settings of a run with dropout and shuffling that goes on from whatever its folder holds.
func resumable(t *testing.T, changes settings) settings {
	return settings{
		"output_dir": t.TempDir(), "auto_resume_from_checkpoints": true, "max_steps": 6, "save_steps": 2,
		"shuffle_merged_datasets": true, "curriculum_sampling": false, "lr_scheduler": "cosine", "warmup_steps": 2,
		"overrides_of_model_config": settings{"attention_dropout": 0.2},
	}.with(changes)
}

func elsewhere(t *testing.T, run settings) settings {
	return run.with(settings{"output_dir": t.TempDir()})
}

// stopAfter asks a run to stop during a step, and returns its folder.
func stopAfter(t *testing.T, step, ranks int, run settings) string {
	t.Helper()
	control := new(Control)
	o := attemptWith(t, Options{Ranks: ranks, Threads: 1, Control: control, Callbacks: Callbacks{Step: func(m Metrics) {
		if m.Step == step {
			control.Stop()
		}
	}}}, run)
	if !errors.Is(o.err, ErrStopped) {
		t.Fatalf("got %v, want a stop", o.err)
	}
	wantWords(t, o.err.Error(), fmt.Sprint("checkpoint-", step))
	return o.dir
}

func checkpoints(dir string) []int { return must(checkpoint.Folder{Dir: dir}.Steps()) }

func checkpointIn(dir string, step int) string { return checkpoint.Folder{Dir: dir}.Path(step) }

func savedWeights(t *testing.T, dir string) map[string]*tensor.Tensor {
	t.Helper()
	if durable.Exists(dir, peft.WeightsFile) {
		dir = filepath.Join(dir, peft.WeightsFile)
	}
	return readWeights(t, dir)
}

// wantSameBits compares the saved weights in two folders, and all that their logs say but for time and memory.
func wantSameBits(t *testing.T, gotDir, wantDir string) {
	t.Helper()
	exact := []string{"step", "epoch", "loss", "grad_norm", "learning_rate", "eval_loss", "train_loss"}
	for _, read := range []func(*testing.T, string) []settings{entries, history} {
		got, want := read(t, gotDir), read(t, wantDir)
		for _, entry := range slices.Concat(got, want) {
			maps.DeleteFunc(entry, func(key string, _ any) bool {
				return !slices.Contains(exact, key)
			})
		}
		if len(want) == 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("the log is\n%v, want\n%v", got, want)
		}
	}
	if !sameBits(savedWeights(t, gotDir), savedWeights(t, wantDir)) {
		t.Fatal("the weights differ")
	}
}

func TestResumeInALaterEpochKeepsTheOrderAndTheDropout(t *testing.T) {
	var rows []settings
	for i := range 12 {
		rows = append(rows, row(4+i, 3))
	}
	run := resumable(t, settings{
		"datasets": dataOf(t, rows...), "val_set_size": 2, "micro_batch_size": 2, "max_steps": 0, "num_epochs": 3,
		"logging_steps": 4, "eval_steps": 7, "save_steps": nil,
	})
	dir := stopAfter(t, 7, 1, run)
	wantNoModel(t, dir)
	resumed := succeed(t, run)
	wantWords(t, resumed.remarks, "resuming from "+checkpointIn(dir, 7))
	calm := succeed(t, elsewhere(t, run))
	wantSameBits(t, dir, calm.dir)
	if resumed.summary.Loss != calm.summary.Loss || resumed.summary.Tokens != calm.summary.Tokens {
		t.Errorf("the summary is %+v, want %+v", resumed.summary, calm.summary)
	}
	if got := checkpoints(dir); !slices.Equal(got, []int{5, 7, 10, 15}) {
		t.Errorf("the checkpoints are %v", got)
	}
}

func TestResumeOnAnotherLayout(t *testing.T) {
	rows := slices.Repeat([]settings{row(9, 4), row(6, 5)}, 6)
	gpt2 := settings{"base_model": "testdata/gpt2/base", "datasets": dataOf(t, rows...)}
	for name, model := range map[string]settings{
		"whole": {}, "sections": gpt2,
		"rows": {"unfrozen_parameters": []string{"^lm_head.weight$[3:9]", "^lm_head.weight$[20:]", "model.layers.1"}},
	} {
		t.Run(name, func(t *testing.T) {
			run := resumable(t, steady(model.with(settings{"overrides_of_model_config": nil, "max_steps": 4})))
			accumulating := func(steps int) settings { return run.with(settings{"gradient_accumulation_steps": steps}) }
			stopAfter(t, 1, 4, accumulating(3).with(zero(3)))
			stopAfter(t, 2, 4, accumulating(6).with(fsdpByTP()))
			moved := succeedOn(t, 3, accumulating(4).with(zero(1)))
			wantWords(t, moved.remarks, "checkpoint-2")
			wantSameTraining(t, moved.dir, succeed(t, elsewhere(t, accumulating(12))).dir)
		})
	}
}

// The fault strikes every operation from the resume to the final model: two saves, a removal and the logs among them.
func TestAFaultAtAnyFileOperationLosesNothing(t *testing.T) {
	run := resumable(t, settings{
		"max_steps": 3, "save_steps": 1, "save_total_limit": 1, "logging_steps": 2, "reinit_weights": true,
		"overrides_of_model_config": settings{"attention_dropout": 0.2, "num_hidden_layers": 1},
		"unfrozen_parameters":       []string{"lm_head", "model.norm"},
	})
	start, calm := stopAfter(t, 1, 1, elsewhere(t, run)), succeed(t, run).dir
	for _, fault := range durabletest.Faults() {
		t.Run(fault.String(), func(t *testing.T) {
			t.Parallel()
			for at, struck := 0, true; struck; at++ {
				dir := t.TempDir()
				check(t, os.CopyFS(dir, os.DirFS(start)))
				run, disk := run.with(settings{"output_dir": dir}), must(durabletest.New(dir, fault, at))
				hit := attemptOnDisk(t, disk, Options{Threads: 1}, run)
				check(t, disk.Reboot())
				struck = disk.Operations() > at
				if hit.err != nil && !errors.Is(hit.err, durabletest.ErrInjected) {
					t.Fatalf("at operation %d: %v", at, hit.err)
				}
				if assemble.IsModel(dir) && !sameBits(savedWeights(t, dir), savedWeights(t, calm)) {
					t.Fatalf("at operation %d: the folder looks like a model, but not the right one", at)
				}
				if !durable.Exists(dir, record.MetricsFile) {
					t.Fatalf("at operation %d: a program that follows the log finds none", at)
				}
				again := attemptOnDisk(t, must(durabletest.New(dir, fault, -1)), Options{Threads: 1}, run)
				check(t, again.err)
				if strings.Contains(again.remarks, "damaged") || strings.Contains(again.remarks, "step 0") {
					t.Fatalf("after operation %d: %s", at, again.remarks)
				}
				wantSameBits(t, dir, calm)
			}
		})
	}
}

func damage(t *testing.T, dir string, step int) {
	path := filepath.Join(checkpointIn(dir, step), "part-00000.safetensors")
	content := must(os.ReadFile(path))
	content[len(content)-1] ^= 1
	check(t, os.WriteFile(path, content, 0o666))
}

func TestDamagedCheckpointsAreNamedAndPassedOver(t *testing.T) {
	calm := succeed(t, resumable(t, nil)).dir
	for want, damaged := range map[string][]int{"checkpoint-2, after step 2": {4}, "starts at step 0": {2, 4}} {
		run := resumable(t, settings{"save_total_limit": 2})
		dir := stopAfter(t, 4, 1, run)
		for _, step := range damaged {
			damage(t, dir, step)
		}
		wantWords(t, succeed(t, run).remarks, "checkpoint-4 is damaged: part-00000.safetensors", want, outdir.AsideFolder)
		wantSameBits(t, dir, calm)
	}
}

func TestResumeFromANamedCheckpoint(t *testing.T) {
	run := resumable(t, settings{"auto_resume_from_checkpoints": false})
	calm := succeed(t, run).dir
	from := func(path any) settings { return elsewhere(t, run).with(settings{"resume_from_checkpoint": path}) }
	branch := succeed(t, from(checkpointIn(calm, 2))).dir
	wantSameBits(t, branch, calm)

	succeed(t, from(checkpointIn(branch, 4)).with(settings{"output_dir": branch}))
	wantSameBits(t, branch, calm)
	if got := checkpoints(filepath.Join(branch, outdir.AsideFolder)); !slices.Equal(got, []int{6}) {
		t.Errorf("%v were set aside", got)
	}

	damage(t, calm, 4)
	wantWords(t, succeed(t, from(checkpointIn(calm, 4))).remarks, "checkpoint-4 is damaged", "checkpoint-2, after")
	wantError(t, attempt(t, 1, from(checkpointIn(calm, 5))).err, "resume_from_checkpoint", "checkpoint-5")
	wantError(t, attempt(t, 1, from(true)).err, "resume_from_checkpoint", "no whole checkpoint")
	wantError(t, attempt(t, 1, from(calm).with(settings{"max_steps": 5})).err, "checkpoint-6", "only 5 steps")
}

func TestAChangedRunIsRefused(t *testing.T) {
	rows := []settings{row(5, 2), row(7, 3), row(6, 4)}
	run := resumable(t, settings{"datasets": dataOf(t, rows...)})
	dir := stopAfter(t, 1, 1, run)
	nudged := alterModel(t, tensor.Float32, func(w map[string]*tensor.Tensor) { w["lm_head.weight"].Float32s()[77]++ })
	for want, change := range map[string]settings{
		"the global batch was 1 rows and is now 2 rows":        {"micro_batch_size": 2},
		"the training data was 3 rows":                         {"datasets": dataOf(t, row(5, 2), row(7, 3), row(6, 3))},
		"the model's attention_dropout was 0.2 and is now 0.0": {"overrides_of_model_config": nil},
		"the content of base_model was":                        {"base_model": nudged},
		"the trainable parameters was":                         {"unfrozen_parameters": []string{"lm_head"}},
		"the optimizer's state was exp_avg exp_avg_sq":         {"optimizer": "sgd"},
		"seed was 42 and is now 1":                             {"seed": 1},
	} {
		wantError(t, attempt(t, 1, run.with(change)).err, "cannot resume "+checkpointIn(dir, 1), want)
	}
	copied := alterModel(t, tensor.Float32, func(map[string]*tensor.Tensor) {})
	moved := succeed(t, run.with(settings{"datasets": dataOf(t, rows...), "base_model": copied, "learning_rate": 0.1}))
	wantWords(t, moved.remarks, "checkpoint-1")
}

func TestAFinishedRunIsNeitherRepeatedNorOverwritten(t *testing.T) {
	run := resumable(t, settings{"save_steps": nil, "save_strategy": "no"})
	first, again := succeed(t, run), succeed(t, run)
	wantWords(t, again.remarks, "already finished")
	if again.starts != 0 || again.summary != first.summary {
		t.Errorf("it started %d times, and ended with %+v, want %+v", again.starts, again.summary, first.summary)
	}
	fresh := run.with(settings{"auto_resume_from_checkpoints": false})
	for _, other := range []settings{fresh, run.with(settings{"seed": 1}), run.with(settings{"max_steps": 7})} {
		wantError(t, attempt(t, 1, other).err, "output_dir", "already holds", "--overwrite-output-dir")
	}
	fresh = fresh.with(settings{"overwrite_output_dir": true, "save_strategy": nil})
	succeed(t, fresh)
	succeed(t, fresh.with(settings{"max_steps": 2}))
	if got := checkpoints(first.dir); !slices.Equal(got, []int{2}) {
		t.Errorf("the checkpoints are %v", got)
	}
}

func TestSaveRequestsAndLimits(t *testing.T) {
	control := new(Control)
	run := resumable(t, settings{"max_steps": 5, "save_only_model": true, "save_total_limit": 3})
	o := attemptWith(t, Options{Ranks: 2, Threads: 1, Control: control, Callbacks: Callbacks{Step: func(m Metrics) {
		if m.Step == 3 {
			control.Save()
		}
	}}}, run)
	if got := checkpoints(o.dir); o.err != nil || !slices.Equal(got, []int{3, 4, 5}) {
		t.Fatalf("the checkpoints are %v, with error %v", got, o.err)
	}
	// Only the one that was asked for has the optimizer's state.
	again := succeedOn(t, 2, elsewhere(t, run).with(settings{"resume_from_checkpoint": o.dir}))
	wantWords(t, again.remarks, "checkpoint-4 was written with save_only_model", "checkpoint-3, after")
	wantSameBits(t, again.dir, o.dir)
}

func TestTheWatchdogCountsAcrossAResume(t *testing.T) {
	run := resumable(t, settings{"loss_watchdog_threshold": 1, "loss_watchdog_patience": 4})
	dir := stopAfter(t, 3, 2, run)
	wantError(t, attemptOn(t, 2, 1, run).err, "after step 4", "loss_watchdog_threshold (1) 4 times")
	wantNoModel(t, dir)
	if !slices.Equal(checkpoints(dir), []int{2, 3}) {
		t.Errorf("the checkpoints are %v", checkpoints(dir))
	}
	succeedOn(t, 2, run.with(settings{"loss_watchdog_threshold": 100}))
}

// Each folder in testdata/checkpoints holds this run, as the release that introduced its format stopped it on two
// ranks under ZeRO-3. Add one with each new format, and never change the others.
func TestEveryReleasedFormatResumes(t *testing.T) {
	run := resumable(t, steady(settings{
		"max_steps": 4, "logging_steps": 3, "val_set_size": 2, "gradient_accumulation_steps": 2, "save_steps": 4,
		"unfrozen_parameters": []string{"^lm_head.weight$[3:9]", "model.norm", "model.layers.1.self_attn.v_proj"},
	}))
	calm := succeed(t, run).dir
	for _, format := range []string{"testdata/checkpoints/v1"} {
		resumed := succeed(t, elsewhere(t, run).with(settings{"resume_from_checkpoint": format}))
		wantSameTraining(t, resumed.dir, calm)
	}
}
