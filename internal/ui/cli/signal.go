package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"time"
)

// echoTime is how long after a signal another one is taken for the same request. The terminal signals every process
// of the command, and a wrapper among them may pass its own signal on.
const echoTime = 500 * time.Millisecond

// A signalError is the cause of a context that a signal cancelled.
type signalError struct{ signal os.Signal }

func (signalError) Error() string { return "interrupted" }
func (signalError) Unwrap() error { return context.Canceled }

// untilSignal returns a context that is cancelled by any signal that asks the process to end. A later signal ends the
// process at once. If it has a run to save, only a second press of a key does: shells, launchers and schedulers all
// repeat their signals, or follow one with another, without meaning that a save should be cut short.
func untilSignal(saves bool) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	wanted := endingSignals()
	impatient := wanted
	if saves {
		impatient = keySignals
	}
	signals := make(chan os.Signal, len(wanted))
	signal.Notify(signals, wanted...)
	go func() {
		for s := range signals {
			cancel(signalError{s})
			if slices.Contains(impatient, s) {
				time.AfterFunc(echoTime, func() { signal.Reset(impatient...) })
			}
		}
	}()
	return ctx
}

// signalOf returns the signal that cancelled ctx, or nil.
func signalOf(ctx context.Context) os.Signal {
	cause, _ := errors.AsType[signalError](context.Cause(ctx))
	return cause.signal
}
