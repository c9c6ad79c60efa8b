package pool

import (
	"runtime"
	"slices"
	"time"
)

// Usage sums up the batches that a pool has run.
type Usage struct {
	Batches, Tasks int
	// Elapsed is the time spent in Run, and Work is that of all the tasks together.
	Elapsed, Work time.Duration
	// Span is what Elapsed would be if each thread had a core to itself and none ever waited to be woken.
	Span time.Duration
}

// Meter times every task from now on, and adds to usage. Nil ends that.
func (p *Pool) Meter(usage *Usage) { p.usage = usage }

func (p *Pool) runMetered(tasks int, job func(worker, task int)) {
	start := time.Now()
	p.took = slices.Grow(p.took[:0], tasks)[:tasks]
	p.metered.begin(tasks, func(worker, task int) {
		began := time.Since(start)
		job(worker, task)
		p.took[task] = time.Since(start) - began
	})
	// No more threads take part than there are cores, or a task's time would include its wait for one.
	p.run(min(tasks, p.threads, runtime.NumCPU()), func(worker, _ int) { p.metered.drain(worker) })
	p.metered.end()
	u := p.usage
	for _, took := range p.took {
		u.Work += took
	}
	u.Batches, u.Tasks, u.Span = u.Batches+1, u.Tasks+tasks, u.Span+span(p.took, p.threads)
	u.Elapsed += time.Since(start)
}

// span returns when the last task ends if each goes, in order, to the thread that is free first. It overwrites tasks.
func span(tasks []time.Duration, threads int) time.Duration {
	ends := tasks[:min(threads, len(tasks))]
	for _, took := range tasks[len(ends):] {
		ends[slices.Index(ends, slices.Min(ends))] += took
	}
	return slices.Max(ends)
}
