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
func (j *job) watch(now time.Time, elapsed time.Duration) {
	interval := max(shortestBeat, time.Duration(j.world.Size)*beatPerRank)
	limit := max(j.timeout, missedBeats*interval)
	due := !now.Before(j.nextBeat) && j.self().outcome == nil
	if due {
		j.nextBeat = now.Add(interval)
	}
	first, end := 0, 1
	if j.world.Rank == 0 {
		first, end = 1, j.world.Size
	}
	for id := first; id < end && j.lost == nil; id++ {
		p := &j.peers[id]
		if due && !p.beating {
			p.beating = true
			j.tell(id, notice{noticeHeader: noticeHeader{Kind: noticeAlive}}, func() { p.beating = false })
		}
		// A long gap means that this process was suspended itself, perhaps with the whole job.
		p.silence += min(elapsed, interval)
		if p.outcome == nil && p.silence > limit+time.Duration(j.world.Rank)*stagger {
			j.giveUpOn(id, limit)
		}
	}
}

func (j *job) giveUpOn(id int, limit time.Duration) {
	j.lost = fmt.Errorf("rank %d has been silent for %v: it is stopped, dead or cut off from the network", id, limit)
	j.lostReporter = true
	j.tellAll(func(*peer) notice { return notice{noticeHeader{Kind: noticeLost}, j.lost.Error()} })
	j.halt(j.lost, true)
}
