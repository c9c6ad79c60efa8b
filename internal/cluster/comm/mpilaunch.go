package comm

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/shoal/shoal/internal/base/textfile"
)

const (
	// patience is how long a failed job may take to wind down before each process gives up on the others.
	patience = 5 * time.Second
	// joinPatience is how long MPI may still take to start once the process is told to give up.
	joinPatience = 2 * time.Second
	// printTime is allowed for one process to print an error: a launcher may kill it as soon as another exits.
	printTime = 500 * time.Millisecond
	// finalizeTime bounds MPI_Finalize, which would wait for ever for a rank that froze after its last message.
	finalizeTime = 30 * time.Second
	// quietTime lets every rank stop polling before any finalizes. With MPICH on UCX's TCP, a rank that is still
	// polling acknowledges a peer's disconnection, and the peer then never acknowledges its own.
	quietTime = 200 * time.Millisecond
)

// launchMPI runs this process's rank. MPI gets a thread to itself, and the function a goroutine, so that the caller
// is free to give up on either.
func launchMPI(ctx context.Context, l *launcher, options Options, function func(context.Context, *Rank) error) error {
	// Without a processor of its own, the MPI thread would queue behind the goroutines that compute.
	procs := runtime.GOMAXPROCS(0)
	runtime.GOMAXPROCS(procs + 1)
	defer runtime.GOMAXPROCS(procs)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	p := newProcess(options.Timeout, cancel)
	joined := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		err := p.join(l, options.Getenv(libraryVariable))
		joined <- err
		if err == nil {
			p.serve()
		}
	}()
	if err := awaitJoining(l, options, joined); err != nil {
		return err
	}

	w := p.world
	rank := &Rank{id: w.Rank, size: w.Size, localID: w.LocalRank, localSize: w.LocalSize, transport: p}
	returned := make(chan error, 1)
	go run(ctx, rank, function, func(err error) {
		returned <- err
		p.send(func() { p.functionReturned(err) })
	})
	<-p.ended
	if p.orderly {
		return p.orderlyVerdict()
	}
	// Some rank is stuck. Exiting would not make every launcher remove it, and MPI_Abort does not return.
	if err := p.brokenVerdict(returned); err != nil {
		fmt.Fprintln(os.Stderr, "shoal:", textfile.Escape(err.Error()))
	}
	time.Sleep(printTime)
	close(p.abort)
	return reportedElsewhere(patience)
}

// awaitJoining waits for MPI to start. When told to give up, it still allows a little time, since the ranks of a job
// that has started can stop in good order.
func awaitJoining(l *launcher, options Options, joined <-chan error) error {
	var lastCall <-chan time.Time
	timeout := time.After(options.Timeout)
	for {
		select {
		case err := <-joined:
			if err != nil {
				return l.refuse(err)
			}
			return nil
		case <-timeout:
			return l.refuse(fmt.Errorf("MPI did not start within %v: a rank is missing, or the hosts cannot reach each other",
				options.Timeout))
		case <-options.GiveUp:
			options.GiveUp, lastCall = nil, time.After(joinPatience)
		case <-lastCall:
			return fmt.Errorf("%w while MPI was waiting for the other ranks", context.Canceled)
		}
	}
}

// orderlyVerdict is Launch's result once every rank has heard every rank's outcome.
func (p *process) orderlyVerdict() error {
	cause, limit := rootCause(p.outcomes()), finalizeTime
	if cause != nil {
		limit = patience
	}
	var err error
	select {
	case err = <-p.finalized:
	case <-time.After(limit):
		err = fmt.Errorf("every rank finished its work, but MPI_Finalize did not return within %v", limit)
	}
	switch {
	case cause == nil && err != nil:
		return blame(p.world.Rank, err)
	case cause != nil && p.world.Rank != 0:
		return reportedElsewhere(printTime)
	}
	return cause
}

// brokenVerdict returns what this process must print when some rank's outcome will never be heard. If that is
// nothing, it first gives the one that prints the time to do so.
func (p *process) brokenVerdict(returned <-chan error) error {
	own := outcome{p.err, p.follower}
	lastCall := p.haltedAt.Add(patience + printTime)
	select {
	case err := <-returned:
		if err != nil {
			own.err = err
		}
	case <-time.After(time.Until(lastCall)):
	}
	switch {
	case p.lost != nil && p.lostReporter:
		return p.lost
	case p.lost != nil:
	case p.world.Rank == 0:
		outcomes := p.outcomes()
		outcomes[0] = own
		return rootCause(outcomes)
	case !own.follower && (p.self().outcome == nil || !p.peers[0].left):
		return blame(p.world.Rank, own.err) // rank 0 has not heard it, or is itself silent
	}
	time.Sleep(time.Until(lastCall) + 2*printTime)
	return nil
}

func reportedElsewhere(after time.Duration) error {
	time.Sleep(after)
	return ErrReportedElsewhere
}
