package comm

import (
	"errors"
	"time"
)

// A job ends the same way whether or not it failed. Each rank tells every other that it has left, and with how many
// messages finished, so that none waits for one that will never come. Once its function has returned and MPI has
// given its memory back, it tells them its outcome. A rank that knows every outcome can finalize MPI.

// tell sends a notice to one rank.
func (j *job) tell(id int, n notice, done func()) { j.library.Send(n.encode(), id, noticeTag, done) }

func (j *job) tellAll(compose func(*peer) notice) {
	for id := range j.others {
		j.tell(id, compose(&j.peers[id]), func() {})
	}
}

// listen receives a rank's notices, one after another, up to its outcome.
func (j *job) listen(id int, buffer []byte) {
	j.library.Receive(buffer, id, noticeTag, func() {
		if n, err := decodeNotice(buffer); err != nil {
			j.halt(err, false)
		} else {
			j.hear(id, n)
		}
		if j.peers[id].outcome == nil {
			j.listen(id, buffer)
		}
	})
}

func (j *job) hear(id int, n notice) {
	p := &j.peers[id]
	p.silence = 0
	switch n.Kind {
	case noticeLeft:
		p.left, p.failed, p.in.limit, p.out.limit = true, n.Failed, n.Sent, n.Received
		if n.Failed {
			j.noteFailure(peerFailed(id))
		}
		j.checkLimit(&p.in)
		j.checkLimit(&p.out)
	case noticeOutcome:
		p.outcome = &outcome{follower: n.Follower}
		if n.Failed {
			p.outcome.err = errors.New(n.text)
		}
		j.heard++
	case noticeLost:
		if j.lost == nil {
			j.lost = errors.New(n.text)
			j.halt(j.lost, true)
		}
	}
}

func (j *job) noteFailure(err error) {
	if j.failure == nil {
		j.failure, j.failedAt = err, time.Now()
	}
}

// halt fails every exchange from now on.
func (j *job) halt(err error, follower bool) {
	if j.err != nil {
		return
	}
	j.err, j.follower, j.haltedAt = err, follower, time.Now()
	j.noteFailure(err)
	j.dropStreams()
	j.leave()
}

func (j *job) leave() {
	if j.self().left {
		return
	}
	j.self().left = true
	j.tellAll(func(p *peer) notice {
		return notice{noticeHeader: noticeHeader{
			Kind: noticeLeft, Failed: j.err != nil, Sent: p.out.finished, Received: p.in.finished,
		}}
	})
}

func (j *job) functionReturned(err error) {
	j.result = &outcome{err, j.follower}
	switch {
	case err != nil:
		j.halt(err, false)
	case j.inFlight > 0:
		j.halt(errDrained, false)
	default:
		j.leave()
	}
}

// windDown takes whichever steps towards the end are due, and reports whether the MPI thread is to stop polling.
func (j *job) windDown(now time.Time) bool {
	if j.failure != nil && now.Sub(j.failedAt) >= settleTime {
		j.halt(j.failure, true)
		j.cancel(j.failure)
	}
	if j.drained != nil && j.borrowed == 0 {
		close(j.drained)
		j.drained = nil
	}
	if j.lost != nil {
		return now.Sub(j.haltedAt) >= settleTime // time enough for the notices to go out
	}
	if j.result != nil && j.borrowed == 0 && j.self().outcome == nil {
		j.announceOutcome()
	}
	if j.self().outcome != nil && j.heard == j.world.Size-1 && !j.closing {
		j.closing = true
		j.library.CancelReceives(dataTag)
	}
	j.orderly = j.closing && j.library.Pending() == 0
	return j.orderly || j.err != nil && now.Sub(j.haltedAt) >= patience
}

func (j *job) announceOutcome() {
	n := notice{noticeHeader: noticeHeader{Kind: noticeOutcome, Failed: j.result.err != nil, Follower: j.result.follower}}
	if n.Failed {
		n.text = j.result.err.Error()
	}
	j.tellAll(func(*peer) notice { return n })
	j.self().outcome = j.result
}

// outcomes lists what is known of how each rank ended.
func (j *job) outcomes() []outcome {
	outcomes := make([]outcome, len(j.peers))
	for id, p := range j.peers {
		if p.outcome != nil {
			outcomes[id] = *p.outcome
		}
	}
	return outcomes
}
