package comm

import (
	"context"
	"errors"
	"slices"
	"time"
)

// failures are jobs of three ranks that end in an error.
func failures() map[string]failure {
	const leftEarly = "rank 1: rank 2 ended while this rank was still exchanging data with it"
	bulk := func(peer int) []Message { return []Message{{peer, [][]byte{make([]byte, 4<<20)}}} }
	on := func(id int, culprit, others func(context.Context, *Rank) error) func(context.Context, *Rank) error {
		return func(ctx context.Context, r *Rank) error {
			if r.ID() == id {
				return culprit(ctx, r)
			}
			return others(ctx, r)
		}
	}
	barrier := func(_ context.Context, r *Rank) error { return r.Barrier() }
	fail := func(context.Context, *Rank) error { return errors.New("the disk is full") }
	return map[string]failure{
		"everywhere": {"bad config", func(_ context.Context, r *Rank) error {
			return errors.Join(r.Barrier(), errors.New("bad config"))
		}},
		"on-rank-0": {"the disk is full", on(0, fail, barrier)},
		"on-rank-2": {"rank 2: the disk is full", on(2, fail, barrier)},
		"others-busy": {"rank 1: the disk is full", on(1, fail, func(ctx context.Context, _ *Rank) error {
			<-ctx.Done()
			return ctx.Err()
		})},
		"panic": {"rank 1: panic: oops", on(1, func(context.Context, *Rank) error { panic("oops") }, barrier)},
		"early-return": {leftEarly, func(_ context.Context, r *Rank) error {
			if r.ID() == 2 {
				return nil
			}
			return r.Post(nil, bulk(r.ID()+1)).Wait()
		}},
		"mismatch": {"rank 1: segment lengths differ: rank 2 sends 8 bytes in 2 segments, and rank 1 expects 8 in 2",
			mismatch},
		"drain": {"rank 2: the disk is full", on(2, func(ctx context.Context, r *Rank) error {
			e := r.Post(bulk(0), bulk(1))
			r.Drain()
			if e.Wait() == nil || r.Barrier() == nil {
				return errors.New("an exchange succeeded after Drain")
			}
			time.Sleep(2 * settleTime) // the others fail first, and must not be taken for the cause
			return fail(ctx, r)
		}, func(_ context.Context, r *Rank) error {
			defer r.Drain()
			if r.ID() == 0 {
				return r.Post(nil, bulk(1)).Wait()
			}
			return r.Post(nil, bulk(2)).Wait()
		})},
	}
}

type failure struct {
	want     string // the first line of the error
	function func(context.Context, *Rank) error
}

// mismatch sends the expected number of bytes, cut differently.
func mismatch(_ context.Context, r *Rank) error {
	switch r.ID() {
	case 1:
		memory, segments := strided([]int{3, 5})
		err := r.Post(nil, []Message{{2, segments}}).Wait()
		if slices.Max(memory) != 0 {
			return errors.New("a mismatched message was delivered")
		}
		return err
	case 2:
		_, segments := filled([]int{5, 3}, 1)
		_ = r.Post([]Message{{1, segments}}, nil).Wait() // the sender may or may not be told
	}
	return nil
}
