package judge

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/base/python"
	"github.com/shoal/shoal/reward"
)

// searchTime bounds the search for the row at fault, since the run has yet to save its checkpoint.
const searchTime = 30 * time.Second

// scoreChecked returns an error unless the scorer gives a usable score for each sample.
func scoreChecked(ctx context.Context, s scorer, samples []reward.Sample, c call) ([]float64, error) {
	scores, err := s.score(ctx, samples, c)
	if err != nil {
		return nil, err
	}
	if len(scores) != len(samples) {
		return nil, miscount{len(scores), len(samples)}
	}
	for i, score := range scores {
		if score != reward.None && !(math.Abs(score) <= math.MaxFloat32) {
			return nil, &reward.Error{Sample: &samples[i], Err: fmt.Errorf("it returned %v; return a number that is finite "+
				"as a float32, or None where it does not apply", score)}
		}
	}
	return scores, nil
}

// A miscount is the error of a reward that gives too many scores, or too few.
type miscount struct{ got, want int }

func (m miscount) Error() string {
	return fmt.Sprintf("it returned %d scores for %d completions; return one for each", m.got, m.want)
}

// blame finds the sample that has caused err, by trying each alone if the error does not say.
func blame(ctx context.Context, s scorer, samples []reward.Sample, c call, err error) *reward.Error {
	if known, ok := err.(*reward.Error); ok { //nolint:errorlint // a wrapped one is not a scorer's own
		return known
	}
	failure := &reward.Error{Err: err}
	if len(samples) == 1 {
		failure.Sample = &samples[0]
		return failure
	}
	c.limit = min(c.limit, searchTime)
	end := time.Now().Add(c.limit)
	for i := range samples {
		_, alone := scoreChecked(ctx, s, samples[i:i+1], c)
		if alone != nil && kindOf(alone) == kindOf(err) {
			failure.Sample = &samples[i]
			return failure
		}
		if ctx.Err() != nil || time.Now().After(end) {
			break
		}
	}
	failure.Err = fmt.Errorf("%w\nno single row was found at fault; the batch has %s", err, listRows(samples))
	return failure
}

func listRows(samples []reward.Sample) string {
	const most = 8
	var origins []string
	for _, s := range samples {
		origins = append(origins, s.Origin)
	}
	origins = slices.Compact(origins)
	if len(origins) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(origins[:most], ", "), len(origins)-most)
	}
	return strings.Join(origins, ", ")
}

// kindOf tells failures apart roughly. A function may fail in another way only because it is given one sample.
func kindOf(err error) string {
	if _, ok := errors.AsType[miscount](err); ok {
		return "count"
	}
	if raised, ok := errors.AsType[*python.Error](err); ok && !raised.TimedOut {
		return raised.Traceback
	} else if ok {
		return "time"
	}
	return "other"
}
