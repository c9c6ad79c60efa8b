package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func launch(ctx context.Context, ranks int, function func(context.Context, *Rank) error) error {
	return Launch(ctx, Options{Ranks: ranks, Getenv: environment("")}, function)
}

func TestRanksInOneProcessConform(t *testing.T) {
	for _, ranks := range []int{2, 3, 8} {
		if err := launch(t.Context(), ranks, conform(t.TempDir())); err != nil {
			t.Errorf("%d ranks: %v", ranks, err)
		}
	}
}

func TestFailuresInOneProcessGiveTheRootCause(t *testing.T) {
	for name, f := range failures() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := launch(t.Context(), 3, f.function)
			if got, _, _ := strings.Cut(fmt.Sprint(err), "\n"); got != f.want {
				t.Errorf("got %q, want %q", got, f.want)
			}
		})
	}
}

func TestTheRootCauseCanBeUnwrapped(t *testing.T) {
	cause := errors.New("cause")
	err := launch(t.Context(), 2, func(_ context.Context, r *Rank) error {
		if r.ID() == 1 {
			return cause
		}
		return r.Barrier()
	})
	if !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}

func TestADeadlockIsAnError(t *testing.T) {
	err := launch(t.Context(), 3, func(_ context.Context, r *Rank) error {
		return r.Post(nil, []Message{{Peer: (r.ID() + 1) % 3}}).Wait()
	})
	if !errors.Is(err, errDeadlock) {
		t.Errorf("got %v", err)
	}
}

func TestAGoroutineThatExitsIsAnError(t *testing.T) {
	err := launch(t.Context(), 2, func(_ context.Context, r *Rank) error {
		if r.ID() == 1 {
			runtime.Goexit()
		}
		return r.Barrier()
	})
	if want := "rank 1: its goroutine exited"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestExchangesOutliveACancelledContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := launch(ctx, 4, func(ctx context.Context, r *Rank) error {
		<-ctx.Done()
		return r.Barrier()
	})
	if err != nil {
		t.Error(err)
	}
}

func TestDrainedMemoryIsLeftAlone(t *testing.T) {
	memory, segments := strided([]int{100})
	drained := make(chan struct{})
	err := launch(t.Context(), 2, func(_ context.Context, r *Rank) error {
		if r.ID() == 1 {
			r.Post(nil, []Message{{0, segments}})
			r.Drain()
			close(drained)
			return nil
		}
		<-drained
		_, source := filled([]int{100}, 1)
		return r.Post([]Message{{1, source}}, nil).Wait()
	})
	if err == nil || slices.Max(memory) != 0 {
		t.Errorf("got error %v and memory %v", err, memory)
	}
}

func TestAlone(t *testing.T) {
	r := Alone()
	blobs, err := r.Share([]byte("mine"))
	if err := errors.Join(err, r.Barrier()); err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprintf("%s %s", place(r), blobs), "0/1 local 0/1 in-process true [mine]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func place(r *Rank) string {
	return fmt.Sprintf("%d/%d local %d/%d in-process %t", r.ID(), r.Size(), r.LocalID(), r.LocalSize(), r.InProcess())
}
