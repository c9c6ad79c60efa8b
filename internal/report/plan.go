package report

import (
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/units"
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
	fact("Rows", "%d to train on, %d to evaluate on", f.Rows, f.ValidationRows)
	fact("Steps", "%d of %s (%.2f epochs)", f.Steps, plural(f.BatchSize, "row"), f.Epochs)
	fact("Tokens", "%s", units.Count(f.Tokens))
	fact("Compute", "%s on %s (%s)", units.FLOPs(f.FLOPs), plural(f.Threads, "thread"), f.Kernels)

	b.WriteString("\nMemory\n")
	size := func(name string, bytes int64) { fmt.Fprintf(&b, "  %-38s%9s\n", name, units.Bytes(bytes)) }
	size("weights", f.Memory.Weights)
	size("optimizer state", f.Memory.Optimizer)
	if f.Memory.Gradients > 0 {
		size("gradients", f.Memory.Gradients)
		size("activations and workspace", f.Memory.Workspace)
	} else {
		size("gradients, activations and workspace", f.Memory.Workspace)
	}
	size("data", f.Memory.Data)
	size("process", f.Memory.Process)
	size("peak", f.PeakBytes)
	return b.String()
}

func plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}
