package console

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

// Scores returns tables with the models' figures side by side: one for their losses, and one for their answers.
func Scores(comparisons []train.Comparison) string {
	legend := "The figures are for the base model.\n"
	if comparisons[0].Tuned != nil {
		legend = "Each figure is shown as base model -> tuned model.\n"
	}
	return legend + lossTable(comparisons) + answerTable(comparisons)
}

// lossTable has a line for each set of rows or, if the run has an objective other than the cross-entropy, for each of its
// measures on each.
func lossTable(comparisons []train.Comparison) string {
	if first := comparisons[0]; first.Labels == 0 && first.Answered > 0 { // as under GRPO
		return ""
	}
	table := "set\trows\tlabel tokens\tloss\tperplexity\ttoken accuracy\n"
	if comparisons[0].Base.Measures != nil {
		table = "set\trows\tmeasure\tvalue\n"
	}
	for _, c := range comparisons {
		cells := figures(c.Base)
		if c.Tuned != nil {
			for i, tuned := range figures(*c.Tuned) {
				cells[i] += " -> " + tuned
			}
		}
		if c.Base.Measures == nil {
			table += fmt.Sprintf("%s\t%d\t%d\t%s\n", escapeName(c.Name), c.Rows, c.Labels, strings.Join(cells, "\t"))
			continue
		}
		for i, name := range append([]string{"loss"}, slices.Sorted(maps.Keys(c.Base.Measures))...) {
			table += fmt.Sprintf("%s\t%d\t%s\t%s\n", escapeName(c.Name), c.Rows, escapeName(name), cells[i])
		}
	}
	return "\n" + align(table, 3)
}

func figures(s train.Score) []string {
	cells := []string{fmt.Sprintf("%.4f", s.Loss)}
	if s.Measures == nil {
		return append(cells, fmt.Sprintf("%.5g", s.Perplexity), fmt.Sprintf("%.1f%%", 100*s.Accuracy))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Measures)) {
		cells = append(cells, fmt.Sprintf("%.4f", s.Measures[name]))
	}
	return cells
}

// Evaluating shows on a terminal how far an evaluation has got.
func (c *Console) Evaluating(done, total int64) {
	if c.bar == nil {
		c.begin("evaluating", done, total)
	}
	c.draw(done, total, "")
	if done >= total {
		c.Close()
	}
}

// Speed describes how fast an answer came.
func Speed(a train.Answer) string {
	text := fmt.Sprintf("%s in %.3f s, then %s", units.Plural(a.PromptTokens, "prompt token"), a.FirstToken.Seconds(),
		units.Plural(len(a.Tokens), "token"))
	if rest := a.Runtime - a.FirstToken; rest > 0 {
		text += fmt.Sprintf(" at %.1f tokens/s", float64(len(a.Tokens)-1)/rest.Seconds())
	}
	return text
}
