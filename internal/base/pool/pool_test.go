package pool

import (
	"runtime"
	"sync"
	"testing"
)

func TestEveryTaskRunsOnceOnAFreeWorker(t *testing.T) {
	var pools sync.WaitGroup
	for threads := range 8 {
		pools.Go(func() {
			p := New(threads)
			defer p.Close()
			// Plain counters, so that the race detector also checks Run's ordering.
			byWorker := make([]int, p.Threads())
			want := 0
			for batch := range 500 {
				runs := make([]int, batch%23)
				p.Run(len(runs), func(worker, task int) {
					byWorker[worker]++
					runs[task]++
				})
				want += len(runs)
				for task, n := range runs {
					if n != 1 {
						t.Errorf("%d threads: task %d of %d ran %d times", threads, task, len(runs), n)
					}
				}
			}
			for _, n := range byWorker {
				want -= n
			}
			if want != 0 {
				t.Errorf("%d threads: two tasks shared a worker number", threads)
			}
		})
	}
	pools.Wait()
}

func TestParkedWorkersWake(t *testing.T) {
	const threads = 4
	p := New(threads)
	defer p.Close()
	for range 3 {
		for p.posted.parked.Load() < threads-1 {
			runtime.Gosched()
		}
		var arrived sync.WaitGroup
		arrived.Add(threads)
		seen := make([]bool, threads)
		p.Run(threads, func(worker, _ int) {
			seen[worker] = true
			arrived.Done()
			arrived.Wait()
			// Outlast the caller's polling, so that it too has to be woken.
			for worker != 0 && p.done.parked.Load() == 0 {
				runtime.Gosched()
			}
		})
		for worker, ok := range seen {
			if !ok {
				t.Fatalf("worker %d took no task", worker)
			}
		}
	}
}

func TestPanicReachesTheCallerAndThePoolSurvives(t *testing.T) {
	p := New(3)
	defer p.Close()
	for failing := range 20 {
		p.Meter([]*Usage{nil, {}}[failing%2])
		func() {
			defer func() {
				if got := recover(); got != failing {
					t.Errorf("recovered %v, want %d", got, failing)
				}
			}()
			p.Run(20, func(_, task int) {
				if task == failing {
					panic(task)
				}
			})
		}()
	}
}

func BenchmarkDispatch(b *testing.B) {
	p := New(runtime.GOMAXPROCS(0))
	defer p.Close()
	b.ReportAllocs()
	for b.Loop() {
		p.Run(2*p.Threads(), func(int, int) {})
	}
}
