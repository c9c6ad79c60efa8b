package comm

import (
	"errors"
	"time"
)

// A job ends the same way whether or not it failed. Each rank tells every other that it has left, and with how many
// messages finished, so that none waits for one that will never come. Once its function has returned and MPI has
// given its memory back, it tells them its outcome. A rank that knows every outcome can finalize MPI.

// tellAll sends every other rank a notice.
func (p *process) tellAll(compose func(*peer) notice) {
	for id := range p.others {
		p.library.Send(compose(&p.peers[id]).encode(), id, noticeTag, func() {})
	}
}

// listen receives a rank's notices, one after another, up to its outcome.
func (p *process) listen(id int, buffer []byte) {
	p.library.Receive(buffer, id, noticeTag, func() {
		if n, err := decodeNotice(buffer); err != nil {
			p.halt(err, false)
		} else {
			p.hear(id, n)
		}
		if p.peers[id].outcome == nil {
			p.listen(id, buffer)
		}
	})
}

func (p *process) hear(id int, n notice) {
	other := &p.peers[id]
	other.silence = 0
	switch n.Kind {
	case noticeLeft:
		other.left, other.failed, other.in.limit, other.out.limit = true, n.Failed, n.Sent, n.Received
		if n.Failed {
			p.noteFailure(peerFailed(id))
		}
		p.checkLimit(&other.in)
		p.checkLimit(&other.out)
	case noticeOutcome:
		other.outcome = &outcome{follower: n.Follower}
		if n.Failed {
			other.outcome.err = errors.New(n.text)
		}
		p.heard++
	case noticeLost:
		if p.lost == nil {
			p.lost = errors.New(n.text)
			p.halt(p.lost, true)
		}
	}
}

func (p *process) noteFailure(err error) {
	if p.failure == nil {
		p.failure, p.failedAt = err, time.Now()
	}
}

// halt fails every exchange from now on.
func (p *process) halt(err error, follower bool) {
	if p.err != nil {
		return
	}
	p.err, p.follower, p.haltedAt = err, follower, time.Now()
	p.noteFailure(err)
	p.dropStreams()
	p.leave()
}

func (p *process) leave() {
	if p.self().left {
		return
	}
	p.self().left = true
	p.tellAll(func(other *peer) notice {
		return notice{Kind: noticeLeft, Failed: p.err != nil, Sent: other.out.finished, Received: other.in.finished}
	})
}

func (p *process) functionReturned(err error) {
	p.result = &outcome{err, p.follower}
	switch {
	case err != nil:
		p.halt(err, false)
	case p.inFlight > 0:
		p.halt(errDrained, false)
	default:
		p.leave()
	}
}

// windDown takes whichever steps towards the end are due, and reports whether the MPI thread is to stop polling.
func (p *process) windDown(now time.Time) bool {
	if p.failure != nil && now.Sub(p.failedAt) >= settleTime {
		p.halt(p.failure, true)
		p.cancel(p.failure)
	}
	if p.drained != nil && p.borrowed == 0 {
		close(p.drained)
		p.drained = nil
	}
	if p.lost != nil {
		return now.Sub(p.haltedAt) >= settleTime // time enough for the notices to go out
	}
	if p.result != nil && p.borrowed == 0 && p.self().outcome == nil {
		p.announceOutcome()
	}
	if p.self().outcome != nil && p.heard == p.world.Size-1 && !p.closing {
		p.closing = true
		p.library.CancelReceives(dataTag)
	}
	p.orderly = p.closing && p.library.Pending() == 0
	return p.orderly || p.err != nil && now.Sub(p.haltedAt) >= patience
}

func (p *process) announceOutcome() {
	n := notice{Kind: noticeOutcome, Failed: p.result.err != nil, Follower: p.result.follower}
	if n.Failed {
		n.text = p.result.err.Error()
	}
	p.tellAll(func(*peer) notice { return n })
	p.self().outcome = p.result
}

// outcomes lists what is known of how each rank ended.
func (p *process) outcomes() []outcome {
	outcomes := make([]outcome, len(p.peers))
	for id, other := range p.peers {
		if other.outcome != nil {
			outcomes[id] = *other.outcome
		}
	}
	return outcomes
}
