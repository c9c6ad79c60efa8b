// Package pool runs batches of short tasks on persistent worker goroutines.
package pool

import (
	"sync"
	"sync/atomic"
	"time"
)

// cacheLine keeps counters that different threads write off one another's lines.
type cacheLine [128]byte

// Pool is a fixed team of workers. It runs one batch at a time: Run must not be called
// from two goroutines at once, nor from inside a job.
type Pool struct {
	threads int
	workers sync.WaitGroup
	closed  atomic.Bool
	posted  event // a batch has tasks to claim, or the pool is closed
	done    event // the batch has finished

	current batch

	usage   *Usage          // nil unless the pool is metered
	metered batch           // the timed tasks, which the tasks of current work through
	took    []time.Duration // by each of those
}

// A batch is some tasks, which workers claim one at a time.
type batch struct {
	// A worker reads these only while it holds a task, which keeps Run from replacing them.
	job     func(worker, task int)
	tasks   int
	failure atomic.Pointer[any]

	_          cacheLine
	unclaimed  atomic.Int64 // negative once workers have overshot
	_          cacheLine
	unfinished atomic.Int64
	_          cacheLine
}

// New returns a pool of that many threads, at least one. Run's caller is one of them.
func New(threads int) *Pool {
	p := &Pool{threads: max(threads, 1)}
	p.posted.init()
	p.done.init()
	for worker := 1; worker < p.threads; worker++ {
		p.workers.Go(func() { p.serve(worker) })
	}
	return p
}

// Threads returns the number of workers, Run's caller included.
func (p *Pool) Threads() int { return p.threads }

// Run calls job once for each task in [0, tasks) and returns when all have finished.
// Tasks start in ascending order on whichever worker is free; the caller is worker 0.
// If a job panics, tasks not yet started are dropped and Run panics with the same value.
func (p *Pool) Run(tasks int, job func(worker, task int)) {
	if p.usage != nil && tasks > 0 {
		p.runMetered(tasks, job)
	} else {
		p.run(tasks, job)
	}
}

func (p *Pool) run(tasks int, job func(worker, task int)) {
	if tasks <= 1 || p.threads == 1 {
		for task := range tasks {
			job(0, task)
		}
		return
	}
	p.current.begin(tasks, job)
	p.posted.notify(tasks - 1)
	p.current.drain(0)
	p.done.await(func() bool { return p.current.unfinished.Load() == 0 })
	p.current.end()
}

// Close stops the workers and waits for them. Closing twice is harmless.
func (p *Pool) Close() {
	p.closed.Store(true)
	p.posted.notify(p.threads)
	p.workers.Wait()
}

func (p *Pool) serve(worker int) {
	for !p.closed.Load() {
		last := p.current.drain(worker)
		if last {
			p.done.notify(1)
		}
		p.posted.await(func() bool { return p.current.unclaimed.Load() > 0 || p.closed.Load() })
	}
}

func (b *batch) begin(tasks int, job func(worker, task int)) {
	b.job, b.tasks = job, tasks
	b.unfinished.Store(int64(tasks))
	b.unclaimed.Store(int64(tasks))
}

// drain works until no task is left to claim, and reports whether it was the last worker to finish.
func (b *batch) drain(worker int) (last bool) {
	var finished int64
	for left := b.unclaimed.Add(-1); left >= 0; left = b.unclaimed.Add(-1) {
		if b.failure.Load() == nil {
			b.attempt(worker, b.tasks-1-int(left))
		}
		finished++
	}
	return finished > 0 && b.unfinished.Add(-finished) == 0
}

func (b *batch) attempt(worker, task int) {
	defer func() {
		if value := recover(); value != nil {
			b.failure.CompareAndSwap(nil, new(value))
		}
	}()
	b.job(worker, task)
}

// end passes on a task's panic, once all have finished.
func (b *batch) end() {
	b.job = nil
	if failure := b.failure.Swap(nil); failure != nil {
		panic(*failure)
	}
}
