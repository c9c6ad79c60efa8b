package infer

import (
	"cmp"
	"context"
)

// AnswerAll returns the answers to each request, and tells progress, unless that is nil, how many requests are done.
//
// On a mesh, all ranks must run the same graphs. agree then gets a bit mask of what this rank must do next, and returns the OR
// of all ranks' masks, so that they also end together. On one rank it may be nil.
func (b *Batcher) AnswerAll(ctx context.Context, requests []Request, agree func(byte) (byte, error), progress func(done int)) (
	[][]Answer, error,
) {
	for i := range requests {
		if err := b.graphs.Check(&requests[i]); err != nil {
			return nil, err
		}
	}
	answers, done, trouble := make([][]Answer, len(requests)), 0, task(0)
	for i, r := range requests {
		drafts := make([]draft, len(r.Seeds))
		b.add(newJob(r, func(p Piece) { drafts[p.Answer].add(p) }, func(err error) {
			if err != nil {
				trouble = failTask
				return
			}
			answers[i] = answersOf(drafts)
			done++
			if progress != nil {
				progress(done)
			}
		}))
	}
	for {
		next, err := agreeOn(ctx, b.plan()|trouble, agree)
		if err == nil {
			err = b.do(next)
		}
		if err != nil {
			b.fail(err)
			return nil, err
		}
		if next == 0 {
			return answers, nil
		}
	}
}

// agreeOn returns what all ranks do next, or why they stop.
func agreeOn(ctx context.Context, next task, agree func(byte) (byte, error)) (_ task, err error) {
	if ctx.Err() != nil {
		next |= stopTask
	}
	if agree != nil {
		next, err = agree(next)
	}
	switch {
	case err != nil:
		return 0, cmp.Or(ctx.Err(), err)
	case next&stopTask != 0:
		return 0, cmp.Or(ctx.Err(), context.Canceled)
	case next&failTask != 0:
		return 0, ErrNotFinite
	}
	return next, nil
}
