package judge

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"strings"

	"github.com/shoal/shoal/internal/base/python"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/reward"
)

// A goFunc is a reward that is built in, or a program's own.
type goFunc reward.Func

func openFunc(f config.RewardFunc) (goFunc, error) {
	switch f.Kind {
	case config.ExactMatch:
		return goFunc(reward.ExactMatch(f.Column)), nil
	case config.NumberMatch:
		return goFunc(reward.NumberMatch(f.Column)), nil
	case config.RegexMatch:
		regex, err := reward.Regex(f.Pattern)
		return goFunc(regex), err
	case config.ValidJSON:
		return goFunc(reward.ValidJSON()), nil
	case config.LengthReward:
		return goFunc(reward.Length(f.Min, f.Max, f.Unit)), nil
	default:
		return goFunc(*f.Own), nil
	}
}

func (f goFunc) check(ctx context.Context, rows iter.Seq[reward.Sample]) error {
	if f.Check == nil {
		return nil
	}
	for row := range rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := recovering(func() error { return f.Check(row) }); err != nil {
			return &reward.Error{Sample: &row, Err: err}
		}
	}
	return nil
}

// score leaves the function running if it passes the limit, since nothing can stop a goroutine.
func (f goFunc) score(ctx context.Context, samples []reward.Sample, c call) ([]float64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.limit, &python.Error{Message: python.TooSlow(c.limit), TimedOut: true})
	defer cancel()
	var scores []float64
	done := make(chan error, 1)
	go func() {
		failure := errors.New("it ended its goroutine")
		defer func() { done <- failure }()
		failure = recovering(func() (err error) {
			scores, err = f.Score(ctx, samples)
			return err
		})
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return scores, err
		}
	case <-ctx.Done():
	}
	return nil, context.Cause(ctx)
}

// recovering turns a panic into an error, with the frames from there down to this package.
func recovering(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			_, frames, _ := strings.Cut(string(debug.Stack()), "\npanic(")
			frames, _, _ = strings.Cut(frames, "\ngithub.com/shoal/shoal/internal/run/judge.goFunc")
			err = fmt.Errorf("it panicked: %v\npanic(%.4000s", cause, frames)
		}
	}()
	return work()
}
