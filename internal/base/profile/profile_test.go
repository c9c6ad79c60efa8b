package profile

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/pool"
)

func TestTableDescribesTheMeanStep(t *testing.T) {
	const ms = time.Millisecond
	r := NewRecorder()
	for range 2 {
		r.Observe(Event{
			Name: "product", Start: r.origin, End: r.origin.Add(30 * ms), FLOPs: 3e9,
			Usage: pool.Usage{Batches: 2, Tasks: 16, Elapsed: 29 * ms, Work: 89 * ms, Span: 29 * ms},
		})
		r.Observe(Event{Name: "copy", Start: r.origin, End: r.origin.Add(10 * ms), Bytes: 5e7})
		r.Observe(Event{Name: "crumb", Start: r.origin, End: r.origin.Add(time.Microsecond)})
		r.Observe(Event{Kind: Transfer, Name: "all-gather", Start: r.origin, End: r.origin.Add(time.Second)})
	}
	r.Steps, r.Time = 2, 80*ms
	var got []string
	r.AddPeak(200e9, 180e9)
	r.AddPeak(190e9, 150e9)
	for line := range strings.Lines(r.Table(4)) {
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	want := []string{
		"ms time calls GFLOP/s of peak GB/s tasks speed-up op",
		"30.0 75.0% 1 100 50% 8 3.0x product",
		"10.0 25.0% 1 5.0 copy",
		"0.0 0.0% 1 smaller ops",
		"40.0 100.0% 3 75 38% 8 2.5x the whole step",
		"The mean of 2 steps on 4 threads. The serial fraction is 11.00%.",
		"The measured FMA peak is 200 GFLOP/s. On average between steps, the same loop reached 165.",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the table is\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestOverlappingCollectivesTakeSeparateTracks(t *testing.T) {
	r := &Recorder{Trace: []Slice{
		{Kind: Transfer, Start: 0, Length: 10}, {Kind: Transfer, Start: 5, Length: 10},
		{Kind: Wait, Start: 12, Length: 3}, {Kind: Transfer, Start: 12, Length: 10},
	}}
	var tracks []int
	for _, e := range r.traceEvents(3) {
		if e.Phase == "X" {
			tracks = append(tracks, e.Thread-e.Process)
		}
	}
	if want := []int{1, 2, 0, 1}; !slices.Equal(tracks, want) {
		t.Errorf("the tracks are %v, want %v", tracks, want)
	}
}

func TestTraceStopsGrowing(t *testing.T) {
	r := NewRecorder()
	for range 100 {
		r.Observe(Event{Name: "op"})
		r.EndStep("step", time.Now())
	}
	if len(r.Trace) != 2*tracedSteps || r.Ops["op"].Calls != 100 {
		t.Errorf("%d slices and %d calls", len(r.Trace), r.Ops["op"].Calls)
	}
}
