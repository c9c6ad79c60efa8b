package kernel

import (
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// rowTaskElements is about how many elements make a task of a memory-bound kernel: several microseconds of work.
const rowTaskElements = 16 << 10

// splitRows calls work on runs of rows that together cover [0, rows), in parallel unless the job is small.
func splitRows(p *pool.Pool, rows, width int, work func(worker, first, end int)) {
	if rows == 0 {
		return
	}
	if rows*width <= 2*rowTaskElements {
		work(0, 0, rows)
		return
	}
	// Runs as long as balance allows, because the hardware prefetcher restarts with each.
	const tasksPerThread = 8
	run := max(1, rowTaskElements/width, rows/(tasksPerThread*p.Threads()))
	p.Run(arith.CeilDiv(rows, run), func(worker, task int) {
		work(worker, task*run, min((task+1)*run, rows))
	})
}

// scratchRows is a float32 matrix in scratch memory whose rows start on cache lines.
type scratchRows struct {
	data  []float32
	width int
}

func wholeLines(floats int) int { return roundUp(floats, 16) }

// scratchRowsSize returns the bytes that cutScratchRows takes.
func scratchRowsSize(rows, width int) int { return 4 * rows * wholeLines(width) }

// cutScratchRows takes a matrix off the front of scratch.
func cutScratchRows(scratch []byte, rows, width int) (matrix scratchRows, rest []byte) {
	size := scratchRowsSize(rows, width)
	return scratchRows{view[float32](scratch[:size]), width}, scratch[size:]
}

func (m scratchRows) row(i int) []float32 { return m.data[i*wholeLines(m.width):][:m.width] }
