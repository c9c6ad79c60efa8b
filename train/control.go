package train

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrStopped is matched by the error of a run that ended early because [Control.Stop] asked it to.
var ErrStopped = errors.New("stopped")

// A Control steers the run whose [Options] it is in. The zero value is ready to use, and serves one run at a time.
//
// Its methods never wait, and any goroutine may call them. What a callback asks for is done before the next step
// starts, and otherwise at the end of the current one. All ranks act together, so under mpirun or srun it is enough to
// ask any one process. A request made before [Run] waits for it, and any that is left lapses when Run returns.
type Control struct {
	mu      sync.Mutex
	pending requests
	stopped chan struct{} // closed once pending has a stopRequest; made when first needed
}

// Save asks for a checkpoint, which has the optimizer's state even with save_only_model.
func (c *Control) Save() { c.ask(saveRequest) }

// Stop suspends the run: it saves a checkpoint to resume from, but no model, and Run returns [ErrStopped].
func (c *Control) Stop() { c.ask(stopRequest) }

// Finish makes the latest step the last, as early stopping does. The run logs it, evaluates and saves the model as
// it would at its end, and Run returns no error.
func (c *Control) Finish() { c.ask(finishRequest) }

// requests is a set of things that a caller has asked of a run.
type requests byte

const (
	saveRequest requests = 1 << iota
	stopRequest
	finishRequest
)

func (c *Control) ask(request requests) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if request&^c.pending == stopRequest {
		close(c.stopSignal())
	}
	c.pending |= request
}

// stopSignal needs the lock.
func (c *Control) stopSignal() chan struct{} {
	if c.stopped == nil {
		c.stopped = make(chan struct{})
	}
	return c.stopped
}

// take returns the requests. One to save is returned only once.
func (c *Control) take() requests {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.pending
	c.pending &^= saveRequest
	return taken
}

// reset drops the requests, and returns them.
func (c *Control) reset() requests {
	c.mu.Lock()
	defer c.mu.Unlock()
	left := c.pending
	c.pending, c.stopped = 0, nil
	return left
}

// untilStopped returns a context that Stop cancels too. It is for work that has nothing to save.
func (c *Control) untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stopped := c.stopSignal()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-stopped:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// poll adds to every rank's requests those that any rank has got, so that all act on them at the same point.
func (w *worker) poll() error {
	all, err := w.rank.Share([]byte{byte(w.options.Control.take())})
	for _, other := range all {
		w.requests |= requests(other[0])
	}
	return err
}

func (w *worker) stopping() bool { return w.requests&stopRequest != 0 }

// atEnd reports whether the latest step is the run's last.
func (w *worker) atEnd() bool {
	return w.progress.Step == w.plan.Steps.Total || w.requests&finishRequest != 0
}

var errStoppedAtOnce = fmt.Errorf("%w before the first step", ErrStopped)

// errStopped tells the user what became of a run that was asked to stop.
func (w *worker) errStopped() error {
	done := w.progress.Step
	switch from := w.start.From; {
	case w.unjudged != nil:
		return w.errUnjudged()
	case done == 0:
		return errStoppedAtOnce
	case from != nil && done == from.Progress.Step:
		return fmt.Errorf("%w before any step since %s", ErrStopped, from.Dir)
	}
	return fmt.Errorf("%w after step %d, and saved %s; to go on, run again with --auto-resume-from-checkpoints",
		ErrStopped, done, w.out.Path(done))
}
