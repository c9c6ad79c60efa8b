package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// ErrReportedElsewhere is what Launch returns when the job failed and another process has the error to print. The
// caller should exit non-zero and print nothing.
var ErrReportedElsewhere = errors.New("the job failed, and another rank reports why")

var errDrained = errors.New("exchanges were abandoned by Drain")

// settleTime is how long ranks may run on after one has failed. An error that all of them are about to meet, such
// as a bad config, then comes out as itself and is not pinned on whichever rank was first.
const settleTime = 250 * time.Millisecond

// outcome is how a rank's function ended.
type outcome struct {
	err      error
	follower bool // it had been stopped on account of another rank, so err is probably only an echo
}

// run calls a rank's function and hands its error to done, even if it panics or ends its goroutine.
func run(ctx context.Context, r *Rank, function func(context.Context, *Rank) error, done func(error)) {
	err := errors.New("its goroutine exited")
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n\n%s", value, debug.Stack())
		}
		done(err)
	}()
	err = function(ctx, r)
}

// rootCause returns the one error to show for a job, or nil if no rank failed. It names the rank unless rank 0
// has the same error.
func rootCause(outcomes []outcome) error {
	culprit := -1
	for id, o := range outcomes {
		if o.err != nil && (culprit < 0 || outcomes[culprit].follower && !o.follower) {
			culprit = id
		}
	}
	if culprit < 0 {
		return nil
	}
	cause := outcomes[culprit].err
	if own := outcomes[0].err; own != nil && own.Error() == cause.Error() {
		return own
	}
	return blame(culprit, cause)
}

func blame(id int, err error) error { return fmt.Errorf("rank %d: %w", id, err) }

// peerFailed is the error that stops the ranks that did nothing wrong.
func peerFailed(peer int) error { return fmt.Errorf("stopped because rank %d failed", peer) }

// peerLeft is the error of an exchange whose other side will never be posted.
func peerLeft(peer int) error {
	return fmt.Errorf("rank %d ended while this rank was still exchanging data with it", peer)
}
