package train

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/model/assemble"
)

// steered is a run whose callbacks note each event, such as "step 2", and make the request that is listed for it.
type steered struct {
	events  []string
	summary Summary
	err     error
}

func steer(t *testing.T, ranks int, run settings, requests map[string]func(*Control)) (s steered) {
	t.Helper()
	control := new(Control)
	note := func(kind string, step int) {
		s.events = append(s.events, fmt.Sprint(kind, " ", step))
		if ask := requests[s.events[len(s.events)-1]]; ask != nil {
			ask(control)
		}
	}
	s.summary, s.err = Run(t.Context(), configure(t, run), Options{Ranks: ranks, Control: control, Callbacks: Callbacks{
		Start:      func(Forecast) { note("start", 0) },
		Step:       func(m Metrics) { note("step", m.Step) },
		Log:        func(m Metrics) { note("log", m.Step) },
		Evaluate:   func(e Evaluation) { note("evaluate", e.Step) },
		Checkpoint: func(c Checkpoint) { note("checkpoint", c.Step) },
		Finish:     func(s Summary) { note("finish", s.Steps) },
	}})
	return s
}

func TestCallbacksSteerTheRun(t *testing.T) {
	save, stop, finish := (*Control).Save, (*Control).Stop, (*Control).Finish
	opening := []string{"start 0", "evaluate 0", "step 1", "step 2", "log 2", "evaluate 2"}
	for name, c := range map[string]struct {
		requests map[string]func(*Control)
		then     []string
		err      error
	}{
		"finish after an evaluation": {map[string]func(*Control){"evaluate 2": finish}, []string{"finish 2"}, nil},
		"finish between logs": {
			map[string]func(*Control){"step 3": finish}, []string{"step 3", "log 3", "evaluate 3", "finish 3"}, nil,
		},
		"stop after an evaluation": {map[string]func(*Control){"evaluate 2": stop}, []string{"checkpoint 2"}, ErrStopped},
		"save, then stop": {
			map[string]func(*Control){"evaluate 2": save, "checkpoint 2": save, "step 3": save, "checkpoint 3": stop},
			[]string{"checkpoint 2", "step 3", "checkpoint 3"}, ErrStopped,
		},
	} {
		for _, ranks := range []int{1, 3} {
			t.Run(fmt.Sprint(name, " on ", ranks), func(t *testing.T) {
				dir := t.TempDir()
				s := steer(t, ranks, settings{
					"max_steps": 9, "logging_steps": 2, "eval_steps": 2, "val_set_size": 2, "save_strategy": "no",
					"output_dir": dir,
				}, c.requests)
				if want := slices.Concat(opening, c.then); !slices.Equal(s.events, want) || !errors.Is(s.err, c.err) {
					t.Errorf("got %q and %v, want %q and %v", s.events, s.err, want, c.err)
				}
				if assemble.IsModel(dir) != (c.err == nil) {
					t.Errorf("a model was saved: %v", assemble.IsModel(dir))
				}
			})
		}
	}
}

func TestFinishSavesWhatAShorterRunWould(t *testing.T) {
	run := settings{"max_steps": 3, "logging_steps": 2, "val_set_size": 2, "eval_steps": 2, "save_steps": 2}
	want := succeed(t, run)
	longer := run.with(settings{"max_steps": 9, "output_dir": t.TempDir()})
	s := steer(t, 1, longer, map[string]func(*Control){"step 3": (*Control).Finish})
	check(t, s.err)
	dir := s.summary.OutputDir
	if !sameBits(readWeights(t, dir), readWeights(t, want.dir)) || s.summary.Loss != want.summary.Loss ||
		!slices.Equal(checkpoints(dir), checkpoints(want.dir)) || len(history(t, dir)) != len(history(t, want.dir)) {
		t.Errorf("got %+v with checkpoints %v, want %+v", s.summary, checkpoints(dir), want.summary)
	}
}

func TestRequestsBeforeTheFirstStep(t *testing.T) {
	s := steer(t, 2, settings{}, map[string]func(*Control){"start 0": (*Control).Finish})
	check(t, s.err)
	if !sameBits(readWeights(t, s.summary.OutputDir), readWeights(t, "testdata/llama/base")) {
		t.Error("a run of no steps changed the model")
	}

	control, cfg := new(Control), configure(t, settings{"max_steps": 1})
	control.Stop()
	if _, err := Run(t.Context(), cfg, Options{Ranks: 2, Control: control}); !errors.Is(err, ErrStopped) {
		t.Errorf("got %v, want a stop", err)
	}
	if summary, err := Run(t.Context(), cfg, Options{Control: control}); err != nil || summary.Steps != 1 {
		t.Errorf("the request outlived its run: %+v, %v", summary, err)
	}
}

func TestMaxMemoryCapsAllRanksOfTheProcess(t *testing.T) {
	run := settings{"max_steps": 1}
	memory := planOn(t, 2, run).Memory
	need := 2*capped(memory) - memory.Data // the ranks share the data
	check(t, attemptWith(t, Options{Ranks: 2, MaxMemory: need}, run).err)

	o := attemptWith(t, Options{Ranks: 2, MaxMemory: need - 1}, run)
	wantError(t, o.err, "MaxMemory")
	if !errors.Is(o.err, ErrDoesNotFit) || durable.Exists(o.dir, ".") {
		t.Errorf("got %v, want a refusal that leaves output_dir alone", o.err)
	}
	wantError(t, attemptWith(t, Options{MaxMemory: -1}, run).err, "MaxMemory is -1")
}
