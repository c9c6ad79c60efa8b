package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// A waiter polls in bursts and yields between them, so that it answers at once on an idle
// machine and gives way on a crowded one. All bursts together outlast the usual gap between
// two batches (about 0.2 ms), because waking a parked thread costs tens of microseconds.
const (
	bursts        = 24
	pollsPerBurst = 1 << 13
)

// event lets goroutines wait for a condition on atomic variables.
type event struct {
	parked atomic.Int32
	mutex  sync.Mutex
	wake   sync.Cond
}

func (e *event) init() { e.wake.L = &e.mutex }

// await returns once ready has reported true.
func (e *event) await(ready func() bool) {
	for range bursts {
		for range pollsPerBurst {
			if ready() {
				return
			}
		}
		runtime.Gosched()
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	// Counting before the check pairs with notify, which looks after the condition has
	// changed: one of the two always sees the other.
	e.parked.Add(1)
	defer e.parked.Add(-1)
	for !ready() {
		e.wake.Wait()
	}
}

// notify wakes up to n parked waiters. Call it after making their condition true.
func (e *event) notify(n int) {
	if e.parked.Load() == 0 {
		return
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for range min(n, int(e.parked.Load())) {
		e.wake.Signal()
	}
}
