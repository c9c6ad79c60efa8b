package console

import (
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

// Scores returns a table with a line for each set of rows, and the models' figures side by side.
func Scores(comparisons []train.Comparison) string {
	table := "set\trows\tlabel tokens\tloss\tperplexity\ttoken accuracy\n"
	legend := "The figures are for the base model.\n\n"
	for _, c := range comparisons {
		cells := figures(c.Base)
		if c.Tuned != nil {
			legend = "Each figure is shown as base model -> tuned model.\n\n"
			for i, tuned := range figures(*c.Tuned) {
				cells[i] += " -> " + tuned
			}
		}
		table += fmt.Sprintf("%s\t%d\t%d\t%s\n", escapeName(c.Name), c.Rows, c.Labels, strings.Join(cells, "\t"))
	}
	return legend + align(table, 3)
}

func figures(s train.Score) []string {
	return []string{fmt.Sprintf("%.4f", s.Loss), fmt.Sprintf("%.5g", s.Perplexity), fmt.Sprintf("%.1f%%", 100*s.Accuracy)}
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
