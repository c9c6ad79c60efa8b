package console

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

const exactMatch = "exact_match"

// answerTable has a line for each set whose rows were answered, and a column for each reward.
func answerTable(comparisons []train.Comparison) string {
	comparisons = slices.DeleteFunc(slices.Clone(comparisons), func(c train.Comparison) bool { return c.Answered == 0 })
	if len(comparisons) == 0 {
		return ""
	}
	columns := answerColumns(comparisons)
	table, cut := "set\tanswered", false
	for _, column := range columns {
		table += "\t" + escapeName(column.name)
	}
	for _, c := range comparisons {
		table += fmt.Sprintf("\n%s\t%d", escapeName(c.Name), c.Answered)
		if c.Answered < c.Rows {
			table += fmt.Sprint(" of ", c.Rows)
		}
		for _, column := range columns {
			var cells []string
			for _, a := range answersOf(c) {
				cells, cut = append(cells, column.cell(a)), cut || a != nil && a.CutOff > 0
			}
			table += "\t" + strings.Join(cells, " -> ")
		}
	}
	text := "\n" + align(table+"\n", 3)
	if cut {
		text += fmt.Sprintf("\nAn answer is cut off after %s; eval_max_new_tokens sets that.\n", units.Plural(comparisons[0].MaxTokens, "token"))
	}
	return text
}

// answersOf has nil for a model that could give none.
func answersOf(c train.Comparison) []*train.AnswerScores {
	if c.Tuned == nil {
		return []*train.AnswerScores{c.Base.Answers}
	}
	return []*train.AnswerScores{c.Base.Answers, c.Tuned.Answers}
}

type answerColumn struct {
	name, format string
	value        func(*train.AnswerScores) (_ float64, known bool)
}

func (c answerColumn) cell(a *train.AnswerScores) string {
	if a != nil {
		if value, known := c.value(a); known {
			return fmt.Sprintf(c.format, value)
		}
	}
	return "-"
}

func answerColumns(comparisons []train.Comparison) (columns []answerColumn) {
	rewards := map[string]float64{}
	for _, c := range comparisons {
		for _, a := range answersOf(c) {
			if a != nil {
				maps.Copy(rewards, a.Scores)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rewards)) {
		title, format, scale := name, "%.4f", 1.0
		if name == exactMatch {
			title, format, scale = "exact match", "%.1f%%", 100
		}
		columns = append(columns, answerColumn{title, format, func(a *train.AnswerScores) (float64, bool) {
			score, known := a.Scores[name]
			return scale * score, known
		}})
	}
	if len(rewards) > 1 {
		columns = append(columns, answerColumn{"total reward", "%.4f", func(a *train.AnswerScores) (float64, bool) { return a.Reward, true }})
	}
	return append(columns,
		answerColumn{"mean tokens", "%.1f", func(a *train.AnswerScores) (float64, bool) { return a.MeanTokens, true }},
		answerColumn{"cut off", "%.0f", func(a *train.AnswerScores) (float64, bool) { return float64(a.CutOff), true }})
}

// answerNotes ends the line of a run's evaluation with the main score of each test set, and with any answers that were cut off.
func answerNotes(measures map[string]float64) (text string) {
	const cutOff = "completions/clipped_ratio"
	for _, key := range slices.Sorted(maps.Keys(measures)) {
		set, isSet := strings.CutSuffix(key, "_"+cutOff)
		for _, name := range []string{exactMatch, "reward"} {
			if score, found := measures[set+"_"+name]; found && isSet {
				text += fmt.Sprintf("  eval_%s_%s %.3f", escapeName(set), name, score)
			}
		}
	}
	if share := measures[cutOff]; share > 0 {
		text += fmt.Sprintf("  (%.3g%% cut off)", 100*share)
	}
	return text
}
