package pool

import (
	"sync/atomic"
	"testing"
	"time"
)

func TestSpanGivesEachTaskToTheFirstFreeThread(t *testing.T) {
	for threads, want := range map[int]time.Duration{1: 12, 2: 8, 3: 7, 64: 5} {
		if got := span([]time.Duration{1, 3, 2, 1, 5}, threads); got != want {
			t.Errorf("%d threads take %d, want %d", threads, got, want)
		}
	}
}

func TestMeterCountsBatchesAndTasks(t *testing.T) {
	p := New(3)
	defer p.Close()
	var usage Usage
	var ran atomic.Int64
	job := func(_, _ int) { ran.Add(1) }
	p.Meter(&usage)
	for _, tasks := range []int{7, 0, 1} {
		p.Run(tasks, job)
	}
	p.Meter(nil)
	p.Run(5, job)
	if usage.Batches != 2 || usage.Tasks != 8 || ran.Load() != 13 || usage.Span > usage.Work {
		t.Errorf("%d tasks ran, and the usage is %+v", ran.Load(), usage)
	}
}
