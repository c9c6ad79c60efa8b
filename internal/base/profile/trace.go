package profile

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"io"
	"slices"
	"time"
)

// traceEvent is an entry of the Trace Event Format, whose times are in microseconds.
type traceEvent struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Category string         `json:"cat,omitempty"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Start    float64        `json:"ts"`
	Length   float64        `json:"dur,omitzero"`
	Args     map[string]any `json:"args,omitempty"`
}

var categories = [...]string{Compute: "compute", Wait: "wait", Transfer: "collective"}

// WriteTrace writes a trace that Perfetto opens. Each rank is a process, with one track for what it computes or waits
// for, and as many for collectives as were ever under way at once.
func WriteTrace(w io.Writer, ranks []*Recorder) error {
	out, separator := bufio.NewWriter(w), `{"displayTimeUnit":"ms","traceEvents":[`
	for rank, r := range ranks {
		for _, event := range r.traceEvents(rank) {
			line, err := json.Marshal(event, json.Deterministic(true))
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(out, "%s\n%s", separator, line) // Flush reports a failure
			separator = ","
		}
	}
	_, _ = out.WriteString("\n]}\n")
	return out.Flush()
}

func (r *Recorder) traceEvents(rank int) []traceEvent {
	// Viewers take 0 for the system's idle task, and a thread's number to be unique among all processes.
	const tracksPerRank = 1000
	process := (rank + 1) * tracksPerRank
	name := func(what string, track int, name string) traceEvent {
		return traceEvent{Name: what, Phase: "M", Process: process, Thread: process + track, Args: map[string]any{"name": name}}
	}
	events := []traceEvent{name("process_name", 0, fmt.Sprint("rank ", rank)), name("thread_name", 0, "compute")}
	var busyUntil []time.Duration // for each track of collectives
	for _, s := range r.Trace {
		track := 0
		if s.Kind == Transfer {
			free := slices.IndexFunc(busyUntil, func(end time.Duration) bool { return end <= s.Start })
			if free < 0 {
				free, busyUntil = len(busyUntil), append(busyUntil, 0)
				events = append(events, name("thread_name", free+1, "collectives"))
			}
			busyUntil[free], track = s.Start+s.Length, free+1
		}
		events = append(events, traceEvent{
			Name: s.Name, Phase: "X", Category: categories[s.Kind], Process: process, Thread: process + track,
			Start: float64(s.Start) / 1e3, Length: float64(max(s.Length, 1)) / 1e3,
			Args: map[string]any{"flops": s.FLOPs, "bytes": s.Bytes, "tasks": s.Tasks},
		})
	}
	return events
}
