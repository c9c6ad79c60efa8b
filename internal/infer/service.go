package infer

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var (
	// ErrBusy is the error of a request that finds the queue full.
	ErrBusy = errors.New("too many requests are waiting; try again shortly")
	// ErrClosed is the error of a request to a service that has been closed.
	ErrClosed = errors.New("the generator is closed")
)

// A Service runs a Batcher for concurrent callers. The batch never waits for one of them.
type Service struct {
	batcher *Batcher
	most    int // answers that are running or waiting, or 0 for no limit
	ended   sync.WaitGroup

	mutex             sync.Mutex
	changed           *sync.Cond
	arrived, departed []*job
	load              int
	closed            bool
}

// NewService takes over a batcher. Unless queue is 0, at most that many answers wait for a place in the batch.
func NewService(b *Batcher, queue int) *Service {
	s := &Service{batcher: b}
	if queue > 0 {
		s.most = b.graphs.Sequences + queue
	}
	s.changed = sync.NewCond(&s.mutex)
	s.ended.Go(s.run)
	return s
}

// Close fails the requests that are left, and returns once the runner is no longer in use. Closing twice is harmless.
func (s *Service) Close() {
	s.change(func() { s.closed = true })
	s.ended.Wait()
}

func (s *Service) change(edit func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	edit()
	s.changed.Signal()
}

func (s *Service) run() {
	for idle := true; s.takeMail(idle); {
		next := s.batcher.plan()
		if err := s.batcher.do(next); err != nil {
			s.batcher.fail(err)
		}
		idle = next == 0
	}
	s.batcher.fail(ErrClosed)
}

// takeMail tells the batcher of the callers who have come and gone, and reports whether the service is still open.
func (s *Service) takeMail(wait bool) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for wait && len(s.arrived) == 0 && !s.closed {
		s.changed.Wait()
	}
	for _, j := range s.arrived {
		s.batcher.add(j)
	}
	for _, j := range s.departed {
		j.end(context.Canceled)
	}
	if len(s.departed) > 0 { // or a queue that does not move would keep them all
		s.batcher.waiting = slices.DeleteFunc(s.batcher.waiting, (*sequence).over)
	}
	s.arrived, s.departed = nil, nil
	return !s.closed
}

// Generate answers a request, and calls stream, unless that is nil, with each piece. After an error, such as stream's, it
// returns the answers as far as they got, and their work is freed.
func (s *Service) Generate(ctx context.Context, r Request, stream func(Piece) error) ([]Answer, error) {
	if err := s.batcher.graphs.Check(&r); err != nil {
		return nil, err
	}
	r.Prompt = slices.Clone(r.Prompt) // the cache keeps it
	box := &mailbox{eager: stream != nil, ready: make(chan struct{}, 1)}
	j := newJob(r, box.post, box.end)
	if err := s.enter(j); err != nil {
		return nil, err
	}
	drafts := make([]draft, len(r.Seeds))
	ended, err := box.deliver(ctx, func(p Piece) error {
		drafts[p.Answer].add(p)
		if stream == nil {
			return nil
		}
		return stream(p)
	})
	s.change(func() {
		s.load -= len(r.Seeds)
		if !ended {
			s.departed = append(s.departed, j)
		}
	})
	return answersOf(drafts), err
}

func (s *Service) enter(j *job) (err error) {
	s.change(func() {
		switch {
		case s.closed:
			err = ErrClosed
		case s.most > 0 && s.load > 0 && s.load+len(j.Seeds) > s.most:
			err = ErrBusy
		default:
			s.arrived = append(s.arrived, j)
			s.load += len(j.Seeds)
		}
	})
	return err
}

// A mailbox carries a job's pieces from the service's goroutine to the caller's.
type mailbox struct {
	eager bool // the caller is woken for each piece, and not only at the end
	ready chan struct{}

	mutex  sync.Mutex
	pieces []Piece
	ended  bool
	err    error
}

func (m *mailbox) post(p Piece) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.pieces = append(m.pieces, p)
	if m.eager {
		m.wake()
	}
}

func (m *mailbox) end(err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.ended, m.err = true, err
	m.wake()
}

func (m *mailbox) wake() {
	select {
	case m.ready <- struct{}{}:
	default:
	}
}

// deliver hands over the pieces until the job or the context ends, or take fails.
func (m *mailbox) deliver(ctx context.Context, take func(Piece) error) (ended bool, err error) {
	for !ended && ctx.Err() == nil {
		select {
		case <-m.ready:
		case <-ctx.Done():
		}
		m.mutex.Lock()
		pieces := m.pieces
		m.pieces, ended, err = nil, m.ended, m.err
		m.mutex.Unlock()
		for _, p := range pieces {
			if m.eager && ctx.Err() != nil {
				return ended, ctx.Err()
			}
			if err := take(p); err != nil {
				return ended, err
			}
		}
	}
	if !ended {
		return false, ctx.Err()
	}
	return true, err
}
