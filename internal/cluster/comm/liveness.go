package comm

import (
	"fmt"
	"time"
)

// Rank 0 trades heartbeats with every other rank. They come from the MPI thread, so a rank whose function is merely
// slow stays alive.
const (
	shortestBeat = 200 * time.Millisecond
	beatPerRank  = 2 * time.Millisecond // stretches the interval in large jobs, to spare rank 0
	missedBeats  = 4                    // the least silence that counts, whatever the timeout
	// stagger makes each rank a little more patient than the one before, so that only one reports rank 0.
	stagger = 100 * time.Millisecond
)

// watch sends heartbeats when they are due, and gives up on a rank that has been silent for too long.
func (p *process) watch(now time.Time, elapsed time.Duration) {
	if p.lost != nil {
		return
	}
	interval := max(shortestBeat, time.Duration(p.world.Size)*beatPerRank)
	limit := max(p.timeout, missedBeats*interval)
	due := !now.Before(p.nextBeat) && p.self().outcome == nil
	if due {
		p.nextBeat = now.Add(interval)
	}
	first, end := 0, 1
	if p.world.Rank == 0 {
		first, end = 1, p.world.Size
	}
	for id := first; id < end; id++ {
		other := &p.peers[id]
		if due && !other.beating {
			other.beating = true
			p.library.Send(notice{Kind: noticeAlive}.encode(), id, noticeTag, func() { other.beating = false })
		}
		// A long gap means that this process was suspended itself, perhaps with the whole job.
		other.silence += min(elapsed, interval)
		if other.outcome == nil && other.silence > limit+time.Duration(p.world.Rank)*stagger {
			p.giveUpOn(id, limit)
			return
		}
	}
}

func (p *process) giveUpOn(id int, limit time.Duration) {
	p.lost = fmt.Errorf("rank %d has been silent for %v: it is stopped, dead or cut off from the network", id, limit)
	p.lostReporter = true
	p.tellAll(func(*peer) notice { return notice{Kind: noticeLost, text: p.lost.Error()} })
	p.halt(p.lost, true)
}
