package cpu

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/arith"
)

// span is a range of bytes in a Machine's block.
type span struct{ start, end int }

func overlap(as, bs []span) bool {
	for _, a := range as {
		for _, b := range bs {
			if a.start < b.end && b.start < a.end {
				return true
			}
		}
	}
	return false
}

// loopBatch is neighbouring loops that touch none of each other's results. They run as one
// parallel pass with no barrier between tensors, which is how a foreach list executes.
type loopBatch struct {
	machine       *Machine
	loops         []*loopCall
	reads, writes []span
	ends          []int // the tasks up to and including each loop's
}

func (b *loopBatch) conflicts(reads, writes []span) bool {
	return overlap(reads, b.writes) || overlap(writes, b.writes) || overlap(writes, b.reads)
}

func (b *loopBatch) add(l *loopCall, reads, writes []span) {
	b.loops, b.reads, b.writes = append(b.loops, l), append(b.reads, reads...), append(b.writes, writes...)
}

func (b *loopBatch) run() error {
	tasks, elements := 0, 0
	b.ends = b.ends[:0]
	for _, l := range b.loops {
		tasks, elements = tasks+l.prepare(), elements+l.shape.Len()
		b.ends = append(b.ends, tasks)
	}
	if elements > taskElements {
		b.machine.pool.Run(tasks, b.runTask)
		return nil
	}
	for task := range tasks {
		b.runTask(0, task)
	}
	return nil
}

func (b *loopBatch) runTask(worker, task int) {
	i, _ := slices.BinarySearch(b.ends, task+1)
	if i > 0 {
		task -= b.ends[i-1]
	}
	l := b.loops[i]
	l.Run(b.machine.loopScratch(worker), &l.args, l.block(task))
}

// prepare takes up the lengths of this run, and returns the number of tasks.
func (l *loopCall) prepare() int {
	l.args.Width = l.shape[l.split:].Len()
	if elements := l.shape.Len(); !l.rectangles || elements == 0 {
		return arith.CeilDiv(elements, taskElements)
	}
	return arith.CeilDiv(l.shape[:l.split].Len(), itemsPerTask(l.args.Width))
}

func (l *loopCall) block(task int) kernel.Block {
	if !l.rectangles {
		first := task * taskElements
		return kernel.Block{Col: first, Rows: 1, Cols: min(taskElements, l.shape.Len()-first)}
	}
	rows := itemsPerTask(l.args.Width)
	return kernel.Block{Row: task * rows, Rows: min(rows, l.shape[:l.split].Len()-task*rows), Cols: l.args.Width}
}
