package train

import (
	"context"
	"errors"
	"fmt"
)

// ErrStopped is matched by the error of a run that ended early because Options.Stop asked it to.
var ErrStopped = errors.New("stopped")

// requests is a set of things that a caller has asked of a run.
type requests byte

const (
	saveRequest requests = 1 << iota
	stopRequest
)

// poll adds to every rank's requests those that any rank has got, so that all act on them at the same point.
func (w *worker) poll() error {
	var own requests
	if ready(w.options.Save) {
		own |= saveRequest
	}
	if ready(w.options.Stop) {
		own |= stopRequest
	}
	all, err := w.rank.Share([]byte{byte(own)})
	for _, other := range all {
		w.requests |= requests(other[0])
	}
	return err
}

func ready(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (w *worker) stopping() bool { return w.requests&stopRequest != 0 }

// errStopped tells the user what became of a run that was asked to stop.
func (w *worker) errStopped() error {
	done := w.progress.Step
	switch from := w.outset.from; {
	case done == 0:
		return fmt.Errorf("%w before the first step", ErrStopped)
	case from != nil && done == from.Progress.Step:
		return fmt.Errorf("%w before any step since %s", ErrStopped, from.Dir)
	}
	return fmt.Errorf("%w after step %d, and saved %s; to go on, run again with --auto-resume-from-checkpoints",
		ErrStopped, done, w.folder().Path(done))
}

// until returns a context that is also cancelled when stop is closed. It is for work that has nothing to save.
func until(ctx context.Context, stop <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-stop:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
