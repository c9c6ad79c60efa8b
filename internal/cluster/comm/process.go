package comm

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/shoal/shoal/internal/cluster/mpi"
)

// process is the transport of a rank that is a process under MPI. Its methods post and drain run on the rank's
// goroutine and only send commands. Everything else runs on the MPI thread, which owns the fields until ended is closed.
type process struct {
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

// peer is what a process knows of one rank.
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

func newProcess(timeout time.Duration, cancel context.CancelCauseFunc) *process {
	return &process{
		commands: make(chan func(), 256), ended: make(chan struct{}), finalized: make(chan error, 1),
		abort: make(chan struct{}), cancel: cancel, timeout: timeout,
	}
}

// send has the MPI thread run a command, unless the job has ended.
func (p *process) send(command func()) {
	select {
	case p.commands <- command:
	case <-p.ended:
	}
}

func (p *process) post(sends, receives []Message) func() error {
	e := &exchange{remaining: len(sends) + len(receives), settled: make(chan struct{})}
	messages := make([]*message, 0, e.remaining)
	for _, m := range receives {
		messages = append(messages, newMessage(e, &p.peers[m.Peer].in, m.Segments, p.bufferBytes()))
	}
	for _, m := range sends {
		messages = append(messages, newMessage(e, &p.peers[m.Peer].out, m.Segments, p.bufferBytes()))
	}
	p.send(func() { p.begin(e, messages) })
	return func() error { return p.wait(e) }
}

func (p *process) wait(e *exchange) error {
	if !closed(e.settled) {
		p.send(func() { p.awaited = e })
		select {
		case <-e.settled:
		case <-p.ended:
		}
	}
	if closed(e.settled) {
		return e.err
	}
	return cmp.Or(p.err, errors.New("the job has ended"))
}

func (p *process) drain() {
	drained := make(chan struct{})
	p.send(func() {
		if p.inFlight > 0 {
			p.halt(errDrained, false)
		}
		p.drained = drained
	})
	select {
	case <-drained:
	case <-p.ended:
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

func (p *process) self() *peer { return &p.peers[p.world.Rank] }

// others iterates over the numbers of the other ranks.
func (p *process) others(yield func(int) bool) {
	for id := range p.peers {
		if id != p.world.Rank && !yield(id) {
			return
		}
	}
}

// join loads and starts MPI.
func (p *process) join(l *launcher, chosenLibrary string) error {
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
	p.library, p.world, p.peers = library, world, make([]peer, world.Size)
	for id := range p.peers {
		p.peers[id].out = stream{peer: id, limit: math.MaxUint64}
		p.peers[id].in = stream{peer: id, limit: math.MaxUint64, incoming: true}
	}
	return nil
}

// serve is the life of the MPI thread.
func (p *process) serve() {
	for id := range p.others {
		p.listen(id, make([]byte, maxNotice))
	}
	p.progress()
	if p.failure != nil {
		p.cancel(p.failure)
	}
	close(p.ended)
	if p.orderly {
		time.Sleep(quietTime)
		p.finalized <- p.library.Finalize()
	} else {
		<-p.abort
		p.library.Abort()
	}
}
