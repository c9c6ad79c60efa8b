// Package profile records where a rank's time goes, and writes that as a table and as a trace.
package profile

import (
	"time"

	"github.com/shoal/shoal/internal/base/pool"
)

// Kind says what a rank does during an Event.
type Kind uint8

// The kinds. A Transfer overlaps the other two: it lasts from the posting of messages to the end of the wait for them.
const (
	Compute Kind = iota
	Wait
	Transfer
)

// Event is one step of a compiled function.
type Event struct {
	Kind Kind
	// Name is the same for all the steps that do the same work, such as one product of every layer.
	Name       string
	Start, End time.Time
	FLOPs      float64
	Bytes      int64 // read and written, or for a Transfer sent
	Usage      pool.Usage
}

// Observer is told of each event as it ends. A back end finds it in the rank that it runs on.
type Observer func(Event)

// Op sums up the events of one name.
type Op struct {
	Name  string
	Calls int
	Time  time.Duration
	FLOPs float64
	Bytes int64
	Usage pool.Usage
}

func (o *Op) add(other Op) {
	o.Calls, o.Time, o.FLOPs, o.Bytes = o.Calls+other.Calls, o.Time+other.Time, o.FLOPs+other.FLOPs, o.Bytes+other.Bytes
	u, v := &o.Usage, other.Usage
	u.Batches, u.Tasks = u.Batches+v.Batches, u.Tasks+v.Tasks
	u.Elapsed, u.Work, u.Span = u.Elapsed+v.Elapsed, u.Work+v.Work, u.Span+v.Span
}

// serial returns the time that the op spends outside any task.
func (o *Op) serial() time.Duration { return max(0, o.Time-o.Usage.Elapsed) }

// The trace has the first steps only, which bounds its size whatever the length of the run.
const (
	tracedSteps     = 3
	maxTracedEvents = 200_000
)

// Recorder collects the events of one rank. Its fields are exported so that it can travel to rank 0 as JSON.
type Recorder struct {
	Ops   map[string]*Op
	Steps int
	// Time is that of the whole steps, with what happens between their events.
	Time  time.Duration
	Trace []Slice

	origin time.Time
	// Of the measurements of the FMA peak: the best, the sum of their means, and their number.
	peak, meanPeaks float64
	peaks           int
}

// Slice is an event as the trace shows it.
type Slice struct {
	Kind          Kind
	Name          string
	Start, Length time.Duration
	FLOPs         float64
	Bytes         int64
	Tasks         int
}

// NewRecorder returns a recorder whose clock starts now. Ranks make theirs just after a barrier.
func NewRecorder() *Recorder { return &Recorder{Ops: map[string]*Op{}, origin: time.Now()} }

// Observe is the recorder's Observer.
func (r *Recorder) Observe(e Event) {
	took := e.End.Sub(e.Start)
	r.trace(Slice{e.Kind, e.Name, e.Start.Sub(r.origin), took, e.FLOPs, e.Bytes, e.Usage.Tasks})
	if e.Kind == Transfer {
		return
	}
	if r.Ops[e.Name] == nil {
		r.Ops[e.Name] = &Op{Name: e.Name}
	}
	r.Ops[e.Name].add(Op{Calls: 1, Time: took, FLOPs: e.FLOPs, Bytes: e.Bytes, Usage: e.Usage})
}

// EndStep closes a training step, which began at start.
func (r *Recorder) EndStep(name string, start time.Time) {
	took := time.Since(start)
	r.trace(Slice{Name: name, Start: start.Sub(r.origin), Length: took})
	r.Steps, r.Time = r.Steps+1, r.Time+took
}

func (r *Recorder) trace(s Slice) {
	if r.Steps < tracedSteps && len(r.Trace) < maxTracedEvents {
		r.Trace = append(r.Trace, s)
	}
}
