package console

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

// Choices returns the layouts of some ranks that fit in that many bytes a rank, each with the keys to write.
func Choices(choices []train.LayoutChoice, ranks int, bytes int64) string {
	limit := fmt.Sprintf("%s with %s each", plural(ranks, "rank"), units.Bytes(bytes))
	if len(choices) == 0 {
		return "No layout fits " + limit + "; use more ranks or memory, or lower micro_batch_size or sequence_len."
	}
	var b strings.Builder
	fmt.Fprintf(&b, "Layouts that fit %s, least traffic first.\n", limit)
	b.WriteString("Write a line's keys in place of the config's own, and of its fsdp, fsdp_config and deepspeed.\n")
	if choices[0].Estimated {
		b.WriteString("These peaks are estimates. A plan with a line's keys gives XLA's own figure.\n")
	}
	b.WriteString("\n")
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0) // which cannot fail, since b does not
	_, _ = fmt.Fprintln(table, "peak\tsent a step\tkeys")
	for _, c := range choices {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n",
			units.Bytes(c.PeakBytes), units.Bytes(c.BytesSent), strings.Join(c.YAML(), ", "))
	}
	_ = table.Flush()
	return b.String()
}
