package comm

import "time"

// MPI moves data only while it is polled, and polling takes a core from a rank that computes. So the thread polls
// flat out while bytes are moving, and otherwise sleeps for a share of the time that nothing has happened.
const (
	copyingPoll = 25 * time.Microsecond // a poll this much slower than an empty one has moved part of a message

	spinTime     = 200 * time.Microsecond // how long to poll without sleeping, for a rank that is blocked in Wait
	longSpinTime = 50 * time.Millisecond  // the same once a message has begun to arrive, perhaps in tiny fragments
	blockedShare = 8                      // then sleep for an eighth of the idle time
	busyShare    = 2                      // and for half of it if the rank is busy with something else

	timerGrain   = time.Millisecond      // Go's timers are no finer
	longestSleep = 4 * time.Millisecond  // with exchanges in flight
	longestQuiet = 20 * time.Millisecond // with only notices to listen for
)

// progress runs commands and polls MPI until the job is over.
func (p *process) progress() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	active := time.Now()
	emptyPoll := copyingPoll // the quickest of late, which depends on the network and the number of peers
	for last := active; ; {
		commands := len(p.commands)
		for range commands {
			(<-p.commands)()
		}
		before := time.Now()
		ended, err := p.library.Poll()
		now := time.Now()
		if err != nil {
			p.halt(err, false)
			return
		}
		p.watch(now, now.Sub(last))
		if p.windDown(now) {
			return
		}
		last = now
		took := now.Sub(before)
		emptyPoll = min(emptyPoll+emptyPoll/64+1, took)
		copied := p.borrowed > 0 && took >= 2*emptyPoll+copyingPoll
		if commands+ended > 0 || copied || p.pause(now.Sub(active), timer) {
			active = time.Now()
		}
	}
}

// pause rests between polls, and reports whether a command cut the rest short.
func (p *process) pause(idle time.Duration, timer *time.Timer) bool {
	rest, longest := idle/busyShare, longestQuiet
	if p.borrowed > 0 {
		longest = longestSleep
	}
	if p.awaited != nil && p.awaited.remaining > 0 {
		rest = idle / blockedShare
		switch {
		case idle < spinTime || idle < longSpinTime && p.arriving():
			p.library.Yield()
			return false
		case rest < timerGrain:
			p.library.Sleep(rest)
			return false
		}
	}
	timer.Reset(min(max(rest, timerGrain), longest))
	select {
	case command := <-p.commands:
		command()
		return true
	case <-timer.C:
		return false
	}
}
