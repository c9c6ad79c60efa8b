package profile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// minorShare is the share of the time below which ops are listed together.
const minorShare = 0.001

// AddPeak notes the best and the mean FLOP/s of all the rank's threads in one measurement of the FMA peak.
func (r *Recorder) AddPeak(best, mean float64) {
	r.peak, r.meanPeaks, r.peaks = max(r.peak, best), r.meanPeaks+mean, r.peaks+1
}

// Table describes the mean step, op by op.
func (r *Recorder) Table(threads int) string {
	if r.Steps == 0 {
		return "No step ran, so there is no profile.\n"
	}
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprint(columns, "ms\ttime\tcalls\tGFLOP/s\tof peak\tGB/s\ttasks\tspeed-up\t  op\n")
	total, minor := Op{Name: "the whole step"}, Op{Name: "smaller ops"}
	ops := slices.SortedFunc(maps.Values(r.Ops), func(a, b *Op) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(a.Name, b.Name))
	})
	var rows []Op
	for _, op := range ops {
		total.add(*op)
		if op.Time.Seconds() < minorShare*r.Time.Seconds() {
			minor.add(*op)
		} else {
			rows = append(rows, *op)
		}
	}
	if minor.Calls > 0 {
		rows = append(rows, minor)
	}
	total.Time = r.Time
	for _, op := range append(rows, total) {
		_, _ = fmt.Fprintln(columns, r.row(op))
	}
	_ = columns.Flush()
	fmt.Fprintf(&text, "The mean of %d steps on %d threads.", r.Steps, threads)
	if work := total.serial() + total.Usage.Work; total.Usage.Work > 0 {
		fmt.Fprintf(&text, " The serial fraction is %.2f%%.", 100*total.serial().Seconds()/work.Seconds())
	}
	if r.peak > 0 {
		fmt.Fprintf(&text, "\nThe measured FMA peak is %.0f GFLOP/s. On average between steps, the same loop reached %.0f.",
			r.peak/1e9, r.meanPeaks/float64(r.peaks)/1e9)
	}
	return text.String() + "\n"
}

func (r *Recorder) row(op Op) string {
	seconds, steps, u := max(op.Time, time.Nanosecond).Seconds(), float64(r.Steps), op.Usage
	cell := func(known bool, format string, x float64) string {
		if !known {
			return ""
		}
		return fmt.Sprintf(format, x)
	}
	return strings.Join([]string{
		cell(true, "%.1f", 1e3*seconds/steps),
		cell(true, "%.1f%%", 100*seconds/r.Time.Seconds()),
		cell(true, "%.4g", float64(op.Calls)/steps),
		cell(op.FLOPs > 0, "%.0f", op.FLOPs/seconds/1e9),
		cell(op.FLOPs > 0 && r.peak > 0, "%.0f%%", 100*op.FLOPs/seconds/r.peak),
		cell(op.FLOPs == 0 && op.Bytes > 0, "%.1f", float64(op.Bytes)/seconds/1e9),
		cell(u.Batches > 0, "%.0f", float64(u.Tasks)/float64(u.Batches)),
		cell(u.Span > 0, "%.1fx", (op.serial()+u.Work).Seconds()/(op.serial()+u.Span).Seconds()),
		"  " + op.Name,
	}, "\t")
}
