package comm

import (
	"context"
	"fmt"
	"time"
)

// Options says how to start a job.
type Options struct {
	// Ranks is the number of ranks to run in this process when no launcher started it. Zero means one.
	Ranks int
	// Timeout is how long a rank in another process may be silent before the job ends. Zero means 30 minutes.
	Timeout time.Duration
	// Getenv reads the launcher's variables and SHOAL_MPI_LIBRARY. Nil means os.Getenv.
	Getenv func(string) string
}

// Launch runs function on every rank of a job and returns the error at the root of its failure, if it fails.
func Launch(ctx context.Context, options Options, function func(context.Context, *Rank) error) error {
	if options.Ranks < 0 {
		return fmt.Errorf("cannot run %d ranks", options.Ranks)
	}
	return launchInProcess(ctx, max(options.Ranks, 1), function)
}
