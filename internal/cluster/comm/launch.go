package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"
)

const defaultTimeout = 30 * time.Minute

// Options says how to start a job.
type Options struct {
	// Ranks is the number of ranks to run in this process when no launcher started it. Zero means one.
	Ranks int
	// Timeout is how long a rank in another process may be silent before the job ends. Zero means 30 minutes.
	Timeout time.Duration
	// GiveUp, once closed, ends the wait for MPI to start. Launch then returns an error that wraps context.Canceled.
	GiveUp <-chan struct{}
	// Getenv reads the launcher's variables and SHOAL_MPI_LIBRARY. Nil means os.Getenv.
	Getenv func(string) string
}

// Launch runs function on every rank of a job: once, on MPI, if a launcher such as mpirun or srun started several
// processes, and otherwise on Options.Ranks goroutines.
//
// When a rank fails or panics, the others' exchanges fail and their contexts are cancelled, and Launch returns the
// root cause, prefixed "rank N: " unless rank 0 has it too. Under MPI, rank 0's process gets that
// error and the others get ErrReportedElsewhere; each should then exit non-zero. The exception is a rank that is
// silent past the timeout, or whose function ignores a failure for seconds. Then one process prints the cause on
// standard error and calls MPI_Abort, and Launch does not return.
//
// Under MPI, GOMAXPROCS is one higher while the job runs, for the thread that calls MPI.
//
// Cancelling ctx only tells the functions. Exchanges keep working, so that the ranks can agree to save and stop.
func Launch(ctx context.Context, options Options, function func(context.Context, *Rank) error) error {
	if options.Ranks < 0 {
		return fmt.Errorf("cannot run %d ranks", options.Ranks)
	}
	if options.Getenv == nil {
		options.Getenv = os.Getenv
	}
	if options.Timeout <= 0 {
		options.Timeout = defaultTimeout
	}
	l, err := detectLauncher(options.Getenv)
	if err != nil {
		return err
	}
	// Where only MPI can tell whether there are other processes, the first does without it if it must. Any others refuse.
	mayBeAlone := l == nil || l.leastSize() == 1
	switch {
	case l == nil || l.size == 1 || mayBeAlone && (options.Ranks > 1 || len(l.libraries) == 0):
		return launchInProcess(ctx, max(options.Ranks, 1), function)
	case len(l.libraries) == 0:
		return l.refuse(fmt.Errorf("started as one of %d processes by %s or the like, which MPI cannot join; "+
			"use mpirun or srun, or --ranks without a launcher; if this is the only process, unset %s",
			l.leastSize(), l.name, cmp.Or(l.rankVariable, "the launcher's variables")))
	case options.Ranks > 1:
		return l.refuse(fmt.Errorf("--ranks %d cannot be used under %s, which starts the ranks itself; drop one of them",
			options.Ranks, l.name))
	}
	err = launchMPI(ctx, l, options, function)
	if mayBeAlone && errors.Is(err, errNoLibrary) {
		return launchInProcess(ctx, 1, function)
	}
	return err
}
