package comm

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/shoal/shoal/internal/cluster/mpi"
)

// job is the transport of a rank that is a process. Its methods post and drain run on the rank's
// goroutine and only send commands. Everything else runs on the MPI thread, which owns the fields until ended is closed.
type job struct {
	commands  chan func()
	ended     chan struct{} // closed once the rank's memory is out of MPI's hands for good
	finalized chan error
	abort     chan struct{} // closed once the message is out
	cancel    context.CancelCauseFunc

	library *mpi.Library
	world   mpi.World
	peers   []peer // by rank, this one included

	// Moving data.
	awaited  *exchange // what the rank is blocked on
	inFlight int       // exchanges posted and not settled
	borrowed int       // MPI requests that may touch the rank's memory
	buffers  [][]byte  // free packing buffers
	drained  chan struct{}

	// Watching the other ranks.
	timeout      time.Duration
	nextBeat     time.Time
	lost         error // names a rank that fell silent
	lostReporter bool  // this rank was the one to notice

	// Ending.
	result   *outcome  // set when the function returns
	failure  error     // the first sign that the job will fail
	failedAt time.Time // when that came
	err      error     // why this rank stopped moving data
	follower bool      // it stopped on account of another rank
	haltedAt time.Time
	heard    int  // other ranks' outcomes known
	closing  bool // all are known, and the last requests are ending
	orderly  bool // they did end
}

// peer is what a job knows of one rank.
type peer struct {
	out, in stream
	left    bool     // it will move no more data
	failed  bool     // and it left on an error
	outcome *outcome // its last word
	silence time.Duration
	beating bool // a heartbeat to it is still in flight
}

// exchange is a Post as the MPI thread sees it.
type exchange struct {
	remaining int // messages
	err       error
	settled   chan struct{}
}

func newJob(timeout time.Duration, cancel context.CancelCauseFunc) *job {
	return &job{
		commands: make(chan func(), 256), ended: make(chan struct{}), finalized: make(chan error, 1),
		abort: make(chan struct{}), cancel: cancel, timeout: timeout,
	}
}

// send has the MPI thread run a command, unless the job has ended.
func (j *job) send(command func()) {
	select {
	case j.commands <- command:
	case <-j.ended:
	}
}

func (j *job) post(sends, receives []Message) func() error {
	e := &exchange{remaining: len(sends) + len(receives), settled: make(chan struct{})}
	messages := make([]*message, 0, e.remaining)
	for _, m := range receives {
		messages = append(messages, newMessage(e, &j.peers[m.Peer].in, m.Segments, j.bufferBytes()))
	}
	for _, m := range sends {
		messages = append(messages, newMessage(e, &j.peers[m.Peer].out, m.Segments, j.bufferBytes()))
	}
	j.send(func() { j.begin(e, messages) })
	return func() error { return j.wait(e) }
}

func (j *job) wait(e *exchange) error {
	if !closed(e.settled) {
		j.send(func() { j.awaited = e })
		select {
		case <-e.settled:
		case <-j.ended:
		}
	}
	if closed(e.settled) {
		return e.err
	}
	return cmp.Or(j.err, errors.New("the job has ended"))
}

func (j *job) drain() {
	drained := make(chan struct{})
	j.send(func() {
		if j.inFlight > 0 {
			j.halt(errDrained, false)
		}
		j.drained = drained
	})
	select {
	case <-drained:
	case <-j.ended:
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (j *job) self() *peer { return &j.peers[j.world.Rank] }

// others iterates over the numbers of the other ranks.
func (j *job) others(yield func(int) bool) {
	for id := range j.peers {
		if id != j.world.Rank && !yield(id) {
			return
		}
	}
}

// join loads and starts MPI.
func (j *job) join(l *launcher, chosenLibrary string) error {
	library, name, err := l.open(chosenLibrary)
	if err != nil {
		return err
	}
	world, err := library.Init()
	if err != nil {
		return err
	}
	if err := l.check(world, name); err != nil {
		_ = library.Finalize() // only to spare the user the library's complaint
		return err
	}
	j.library, j.world, j.peers = library, world, make([]peer, world.Size)
	for id := range j.peers {
		j.peers[id].out = stream{peer: id, limit: math.MaxUint64}
		j.peers[id].in = stream{peer: id, limit: math.MaxUint64, incoming: true}
	}
	return nil
}

// serve is the life of the MPI thread.
func (j *job) serve() {
	for id := range j.others {
		j.listen(id, make([]byte, maxNotice))
	}
	j.progress()
	if j.failure != nil {
		j.cancel(j.failure)
	}
	close(j.ended)
	if j.orderly {
		time.Sleep(quietTime)
		j.finalized <- j.library.Finalize()
	} else {
		<-j.abort
		j.library.Abort()
	}
}
