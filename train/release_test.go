package train

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/host"
)

// A program may make any number of runs, so each must give back its arena and its threads, however it ends.
func TestRunLeavesNothingBehind(t *testing.T) {
	resident := func() int64 {
		debug.FreeOSMemory()
		memory, ok := host.ResidentMemory()
		if !ok {
			t.Skip("the system does not report resident memory")
		}
		return memory.Current
	}
	for name, c := range map[string]struct {
		end  func(context.CancelFunc)
		want func(error) bool
	}{
		"finished":  {func(context.CancelFunc) {}, func(err error) bool { return err == nil }},
		"cancelled": {func(cancel context.CancelFunc) { cancel() }, func(err error) bool { return errors.Is(err, context.Canceled) }},
		"panicked":  {func(context.CancelFunc) { panic("in a callback") }, func(err error) bool { return err != nil }},
	} {
		cfg := configure(t, settings{
			"max_steps": 1, "reinit_weights": true, "save_strategy": "no",
			"overrides_of_model_config": settings{"hidden_size": 256, "intermediate_size": 2048},
		})
		goroutines := runtime.NumGoroutine()
		var arenas, during int64
		ctx, cancel := context.WithCancel(t.Context())
		_, err := Run(ctx, cfg, Options{Ranks: 2, Threads: 2, Start: func(f Forecast) {
			arenas, during = 2*(f.Memory.Weights+f.Memory.Optimizer+f.Memory.Workspace), resident()
			c.end(cancel)
		}})
		if freed := during - resident(); !c.want(err) || freed < arenas*3/4 {
			t.Errorf("%s: got %v, and %d bytes were freed of %d", name, err, freed, arenas)
		}
		for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s: %d goroutines are left of %d", name, runtime.NumGoroutine(), goroutines)
			}
		}
		cancel()
	}
}
