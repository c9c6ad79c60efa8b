package comm

import "time"

// MPI moves data only while it is polled, and polling takes a core from a rank that computes. So the thread polls
// flat out while bytes are moving, and otherwise sleeps for a share of the time that nothing has happened.
const (
	busyPoll     = 15 * time.Microsecond  // a poll this much slower than an empty one was copying
	spinTime     = 200 * time.Microsecond // how long to keep polling for a rank that is blocked in Wait
	idleShare    = 8                      // sleep for an eighth of the time spent idle, within the bounds below
	timerGrain   = time.Millisecond       // Go's timers are no finer
	longestBusy  = 2 * time.Millisecond   // with exchanges in flight
	longestQuiet = 20 * time.Millisecond  // with only notices to listen for
)

// progress runs commands and polls MPI until the job is over.
func (j *job) progress() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	active := time.Now()
	quickest := busyPoll // of late: what an empty poll costs depends on the network and the number of peers
	for last := active; ; {
		commands := len(j.commands)
		for range commands {
			(<-j.commands)()
		}
		before := time.Now()
		ended, err := j.library.Poll()
		now := time.Now()
		if err != nil {
			j.halt(err, false)
			return
		}
		j.watch(now, now.Sub(last))
		if j.windDown(now) {
			return
		}
		last = now
		took := now.Sub(before)
		quickest = min(quickest+quickest/64+1, took)
		// The first poll after a sleep is slow in any case, so a slow poll earns one more but is not activity.
		switch {
		case commands+ended > 0:
			active = now
		case took >= 2*quickest+busyPoll && j.borrowed > 0:
		case j.pause(now.Sub(active), timer):
			active = time.Now()
		}
	}
}

// pause rests between polls, and reports whether a command cut the rest short.
func (j *job) pause(idle time.Duration, timer *time.Timer) bool {
	rest := idle / idleShare
	if j.awaited != nil && j.awaited.remaining > 0 && rest < timerGrain {
		if idle < spinTime {
			j.library.Yield()
		} else {
			j.library.Sleep(rest)
		}
		return false
	}
	longest := longestQuiet
	if j.borrowed > 0 {
		longest = longestBusy
	}
	timer.Reset(min(max(rest, timerGrain), longest))
	select {
	case command := <-j.commands:
		command()
		return true
	case <-timer.C:
		return false
	}
}
