package console

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/train"
)

// Plan returns a forecast as a table.
func Plan(f train.Forecast) string {
	var b strings.Builder
	fact := func(name, format string, args ...any) {
		fmt.Fprintf(&b, "%-12s%s\n", name, fmt.Sprintf(format, args...))
	}
	fact("Model", "%s", f.Model)
	fact("Parameters", "%s, with %s activations", units.Count(f.Parameters), f.Precision)
	if f.TrainableParameters < f.Parameters {
		share := 100 * float64(f.TrainableParameters) / float64(f.Parameters)
		fact("Trainable", "%s (%.3g%%)", units.Count(f.TrainableParameters), share)
	}
	if f.Teacher != "" {
		fact("Teacher", "%s, with %s parameters", f.Teacher, units.Count(f.TeacherParameters))
	}
	for _, set := range f.DataSets {
		fact("Data", "%s", escapeName(set.String()))
	}
	fact("Rows", "%d to train on, %d to evaluate on", f.Rows, f.ValidationRows)
	fact("Steps", "%d of %s (%.2f epochs)", f.Steps, describeBatch(f), f.Epochs)
	bound, besides := "", ""
	if f.Generations > 0 {
		bound, besides = "up to about ", ", besides sampling"
	}
	fact("Tokens", "%s%s", bound, units.Count(f.Tokens))
	each, heading := "", "Memory"
	if f.Ranks > 1 {
		each, heading = " per rank", "Memory of each rank"
		fact("Ranks", "%d (%s)", f.Ranks, describe(f.Layout))
		fact("Traffic", "%s sent by each rank per step", units.Bytes(f.BytesSent))
	}
	fact("Compute", "%s%s on %s%s", bound, units.FLOPs(f.FLOPs), describeProcessor(f, each), besides)
	if f.Attention != "" {
		fact("Attention", "%s", f.Attention)
	}
	for _, pattern := range f.Patterns {
		b.WriteString(describePattern(pattern))
	}

	fmt.Fprintf(&b, "\n%s\n", heading)
	size := func(name string, bytes int64) { fmt.Fprintf(&b, "  %-38s%9s\n", name, units.Bytes(bytes)) }
	size("weights", f.Memory.Weights)
	size("optimizer state", f.Memory.Optimizer)
	if f.Memory.Gradients > 0 {
		size("gradients", f.Memory.Gradients)
		size("activations and workspace", f.Memory.Workspace)
	} else {
		size("gradients, activations and workspace", f.Memory.Workspace)
	}
	if f.Memory.Sampling > 0 {
		size("sampling, which reuses the workspace", f.Memory.Sampling)
	}
	if f.DeviceBytes > 0 {
		size("peak", f.PeakBytes)
		size("available to XLA", f.DeviceBytes)
		size("host memory, for all ranks together", f.OneProcessBytes)
		if f.Target != "" {
			b.WriteString("\n" + Choices(f.Layouts, f.Ranks, f.DeviceBytes))
		}
		return b.String()
	}
	size("data", f.Memory.Data)
	size("the process itself", f.Memory.Process)
	size("peak", f.PeakBytes)
	if f.Ranks > 1 {
		size(fmt.Sprintf("all %d ranks in one process", f.Ranks), f.OneProcessBytes)
	}
	return b.String()
}

func describeProcessor(f train.Forecast, each string) string {
	if f.Kernels == f.Device {
		return fmt.Sprintf("1 device%s (%s)", each, cmp.Or(f.Target, f.Device))
	}
	return fmt.Sprintf("%s%s (%s)", units.Plural(f.Threads, "thread"), each, f.Kernels)
}

func describeBatch(f train.Forecast) string {
	if f.Generations > 0 {
		return fmt.Sprintf("%s with %d completions each", units.Plural(f.BatchSize/f.Generations, "prompt"), f.Generations)
	}
	if f.Packed {
		return "about " + units.Plural(f.BatchSize, "packed row")
	}
	return units.Plural(f.BatchSize, "row")
}

// describePattern lists the first tensors that a pattern matches, and the last.
func describePattern(p train.Pattern) string {
	const most = 10
	var lines []string
	var elements int64
	for _, m := range p.Matches {
		line, unit := m.Tensor, "rows"
		if m.Experts {
			unit = "experts"
		}
		if m.End-m.Start < m.Rows {
			line += fmt.Sprintf("[%d:%d] of %d %s", m.Start, m.End, m.Rows, unit)
		}
		lines, elements = append(lines, line), elements+m.Elements
	}
	if n := len(lines); n > most {
		lines = append(lines[:most-2], fmt.Sprintf("... and %d more; --json lists them all", n-most+1), lines[n-1])
	}
	return fmt.Sprintf("\n%s matches %s parameters in %s\n  %s\n",
		p.Text, units.Count(elements), units.Plural(len(p.Matches), "tensor"), strings.Join(lines, "\n  "))
}

// describe names a layout's stage and the axes that have several ranks.
func describe(l train.Layout) string {
	var axes []string
	for _, axis := range config.Spread(l).Axes() {
		if axis.Size > 1 {
			axes = append(axes, fmt.Sprintf("%s %d", axis.Name, axis.Size))
		}
	}
	if l.Stage == 0 || l.Shard == 1 && l.Expert <= 1 {
		return strings.Join(axes, " x ")
	}
	return fmt.Sprintf("ZeRO-%d, %s", l.Stage, strings.Join(axes, " x "))
}

// Choices returns the layouts of some ranks that fit in that many bytes a rank, each with the keys to write.
func Choices(choices []train.LayoutChoice, ranks int, bytes int64) string {
	limit := fmt.Sprintf("%s with %s each", units.Plural(ranks, "rank"), units.Bytes(bytes))
	if len(choices) == 0 {
		return "No layout fits " + limit + "; use more ranks or memory, or lower micro_batch_size or sequence_len."
	}
	text := "Layouts that fit " + limit + ", starting with those that send the least data between ranks.\n" +
		"To use one, remove fsdp, fsdp_config, deepspeed and expert_parallel_size from the config, " +
		"and set the keys on its line.\n"
	if choices[0].Estimated {
		text += "The peaks are estimates. For XLA's exact figure, run shoal plan with those keys.\n"
	}
	cells := "peak\tsent per step\tkeys\n"
	for _, c := range choices {
		cells += fmt.Sprintf("%s\t%s\t%s\n", units.Bytes(c.PeakBytes), units.Bytes(c.BytesSent), strings.Join(c.YAML(), ", "))
	}
	return text + "\n" + align(cells, 2)
}

// align sets lines of tab-separated cells in columns, with gap spaces between them.
func align(cells string, gap int) string {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, gap, ' ', 0) // which cannot fail, since b does not
	_, _ = io.WriteString(table, cells)
	_ = table.Flush()
	return b.String()
}
