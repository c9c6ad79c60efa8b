package comm

import (
	"context"
	"errors"
	"sync"
	"time"
)

var errDeadlock = errors.New("deadlock: every rank waits for an exchange that no other rank has posted")

// group is a job whose ranks are goroutines. It has no goroutine of its own: whichever side of a transfer waits
// for it first does the copying, so a rank that computes never holds up one that waits.
type group struct {
	members []*member

	mu        sync.Mutex
	changed   sync.Cond
	unmatched map[route][]*transfer // posted by one side only, oldest first
	running   int                   // ranks whose function has not returned
	asleep    int                   // ranks that have found nothing to do since the last change
	err       error                 // once set, fails every wait
}

type route struct{ from, to int }

// member is the transport of one rank of a group. The group's mutex guards it.
type member struct {
	*group
	id       int
	inFlight int // transfers posted and not finished
	copying  int // transfers being copied right now, by either side
	drained  bool
	returned bool
	failed   bool // it returned an error
	follower bool
}

// transfer is one message with both its ends.
type transfer struct {
	route
	source, target [][]byte
	opener         int // the rank that posted first
	state          transferState
	err            error
}

type transferState int

const (
	halfPosted transferState = iota
	matched
	beingCopied
	finished
)

// Alone returns the only rank of a job of one.
func Alone() *Rank { return newGroup(1).rank(0) }

func newGroup(size int) *group {
	g := &group{unmatched: map[route][]*transfer{}, running: size}
	g.changed.L = &g.mu
	for id := range size {
		g.members = append(g.members, &member{group: g, id: id})
	}
	return g
}

func (g *group) rank(id int) *Rank {
	size := len(g.members)
	return &Rank{id: id, size: size, localID: id, localSize: size, transport: g.members[id]}
}

func launchInProcess(ctx context.Context, size int, function func(context.Context, *Rank) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g := newGroup(size)
	outcomes := make([]outcome, size)
	returned := make(chan int, size)
	for id, m := range g.members {
		go run(ctx, g.rank(id), function, func(err error) {
			outcomes[id] = m.leave(err)
			returned <- id
		})
	}
	var stopper *time.Timer
	for range size {
		if id := <-returned; outcomes[id].err != nil && stopper == nil {
			stopper = time.AfterFunc(settleTime, func() {
				g.stop(peerFailed(id))
				cancel(peerFailed(id))
			})
		}
	}
	if stopper != nil {
		stopper.Stop()
	}
	return rootCause(outcomes)
}

// stop fails every wait from now on.
func (g *group) stop(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.err = err
	for _, m := range g.members {
		m.follower = m.follower || !m.drained
	}
	g.wake()
}

func (g *group) wake() {
	g.asleep = 0
	g.changed.Broadcast()
}

// leave records that the rank's function has returned.
func (m *member) leave(err error) outcome {
	m.drain()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.returned, m.failed = true, err != nil
	m.running--
	m.wake()
	return outcome{err, m.follower}
}

func (m *member) post(sends, receives []Message) func() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.drained {
		return func() error { return errDrained }
	}
	// Receives come first so that ranks that wait together each copy their own share.
	transfers := make([]*transfer, 0, len(receives)+len(sends))
	for _, message := range receives {
		t := m.join(route{message.Peer, m.id})
		t.target = message.Segments
		transfers = append(transfers, t)
	}
	for _, message := range sends {
		t := m.join(route{m.id, message.Peer})
		t.source = message.Segments
		transfers = append(transfers, t)
	}
	m.inFlight += len(transfers)
	m.wake()
	return func() error { return m.wait(transfers) }
}

// join returns the oldest transfer on a route that lacks this rank's side, or else a new one.
func (m *member) join(r route) *transfer {
	queue := m.unmatched[r]
	if len(queue) == 0 || queue[0].opener == m.id {
		t := &transfer{route: r, opener: m.id}
		m.unmatched[r] = append(queue, t)
		return t
	}
	t := queue[0]
	queue[0] = nil
	m.unmatched[r] = queue[1:]
	t.state = matched
	return t
}

func (m *member) wait(transfers []*transfer) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		ready, pending, err := m.survey(transfers)
		switch {
		case err != nil || !pending:
			return err
		case ready != nil:
			m.deliver(ready)
		case m.asleep+1 == m.running:
			m.err = errDeadlock
			m.wake()
		default:
			m.asleep++
			m.changed.Wait()
		}
	}
}

// survey returns the first transfer that can be copied now, whether any is unfinished, and why one cannot finish.
func (m *member) survey(transfers []*transfer) (ready *transfer, pending bool, err error) {
	for _, t := range transfers {
		peer := m.members[t.from+t.to-m.id]
		switch {
		case t.err != nil:
			return nil, false, t.err
		case t.state == finished:
			continue
		case m.drained:
			return nil, false, errDrained
		case m.err != nil:
			return nil, false, m.err
		case peer.returned:
			m.follower = m.follower || peer.failed
			return nil, false, peerLeft(peer.id)
		case ready == nil && t.state == matched && !peer.drained:
			ready = t
		}
		pending = true
	}
	return ready, pending, nil
}

// deliver copies a matched transfer, without the lock meanwhile.
func (g *group) deliver(t *transfer) {
	ends := [...]*member{g.members[t.from], g.members[t.to]}
	t.state = beingCopied
	for _, m := range ends {
		m.copying++
	}
	g.mu.Unlock()
	err := matchShapes(t.from, t.to, shapeOf(t.source), shapeOf(t.target))
	if err == nil {
		for i, segment := range t.source {
			copy(t.target[i], segment)
		}
	}
	g.mu.Lock()
	t.state, t.err = finished, err
	for _, m := range ends {
		m.copying--
		m.inFlight--
	}
	g.wake()
}

// drain leaves the peers waiting until this rank returns, by when it is known why it gave up.
func (m *member) drain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drained = m.drained || m.inFlight > 0
	for m.copying > 0 {
		m.changed.Wait()
	}
}
