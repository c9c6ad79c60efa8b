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

// Table describes the mean step, op by op. Peak is the FLOP/s of all the rank's threads, or 0 if that is not known.
func (r *Recorder) Table(threads int, peak float64) string {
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
		if total.add(*op); op.Time.Seconds() < minorShare*r.Time.Seconds() {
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
		_, _ = fmt.Fprintln(columns, r.row(op, peak))
	}
	_ = columns.Flush()
	fmt.Fprintf(&text, "The mean of %d steps on %d threads.", r.Steps, threads)
	if peak > 0 {
		fmt.Fprintf(&text, " The measured FMA peak is %.0f GFLOP/s.", peak/1e9)
	}
	if work := total.serial() + total.Usage.Work; total.Usage.Work > 0 {
		fmt.Fprintf(&text, " The serial fraction is %.2f%%.", 100*total.serial().Seconds()/work.Seconds())
	}
	return text.String() + "\n"
}

func (r *Recorder) row(op Op, peak float64) string {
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
		cell(op.FLOPs > 0 && peak > 0, "%.0f%%", 100*op.FLOPs/seconds/peak),
		cell(op.FLOPs == 0 && op.Bytes > 0, "%.1f", float64(op.Bytes)/seconds/1e9),
		cell(u.Batches > 0, "%.0f", float64(u.Tasks)/float64(u.Batches)),
		cell(u.Span > 0, "%.1fx", (op.serial()+u.Work).Seconds()/(op.serial()+u.Span).Seconds()),
		"  " + op.Name,
	}, "\t")
}
