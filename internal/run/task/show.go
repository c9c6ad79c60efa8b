package task

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/run/page"
)

// shownPerSet is how many of a set's questions the report has.
const shownPerSet = 8

// Page returns what the report shows of a sheet.
func (s Sheet) Page() (sets page.Answers) {
	for rest := s; len(rest) > 0; {
		end := slices.IndexFunc(rest, func(l Line) bool { return l.Set != rest[0].Set })
		if end < 0 {
			end = len(rest)
		}
		if set := rest[:end].show(); len(set.Models) > 0 {
			sets = append(sets, set)
		}
		rest = rest[end:]
	}
	return sets
}

// show describes the lines of one set.
func (s Sheet) show() page.AnswerSet {
	set := page.AnswerSet{Name: s[0].Set, Rows: len(s)}
	var models [][]Reply
	for _, name := range []string{"Base model", "Tuned model"} {
		if replies := s.replies(name == "Base model"); replies != nil {
			sum := Summarize(replies)
			scores := fmt.Sprintf("%s; %d cut off", describe(sum.Scores), sum.CutOff)
			models, set.Models = append(models, replies), append(set.Models, page.Model{Name: title(name, replies[0].Step), Scores: scores})
		}
	}
	if len(models) == 0 {
		return set
	}
	for _, i := range extremes(models[len(models)-1]) {
		e := page.Example{Source: config.Redact(s[i].Source), Prompt: readable(s[i].Prompt), Expected: s[i].Expected}
		for _, replies := range models {
			r := replies[i]
			e.Answers = append(e.Answers, page.Answer{Text: r.Text, Scores: describe(r.Scores), CutOff: r.CutOff})
		}
		set.Examples = append(set.Examples, e)
	}
	return set
}

// replies returns those of one model, or nil unless every line has one.
func (s Sheet) replies(ofBase bool) (replies []Reply) {
	for _, l := range s {
		r := l.Tuned
		if ofBase {
			r = l.Base
		}
		if r == nil {
			return nil
		}
		replies = append(replies, *r)
	}
	return replies
}

func title(model string, step *int) string {
	switch {
	case step == nil:
		return model
	case *step == 0:
		return "Before training"
	}
	return fmt.Sprint("After step ", *step)
}

// extremes returns the indices of the worst replies and of the best, so that no average hides either.
func extremes(replies []Reply) []int {
	order := make([]int, len(replies))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(replies[a].Reward, replies[b].Reward) })
	if len(order) <= shownPerSet {
		return order
	}
	return slices.Delete(order, shownPerSet/2, len(order)-shownPerSet/2)
}

func describe(scores map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(scores)) {
		parts = append(parts, fmt.Sprintf("%s %.3g", name, scores[name]))
	}
	return cmp.Or(strings.Join(parts, ", "), "no score")
}

// readable returns a prompt as text, with a paragraph for each message.
func readable(prompt jsontext.Value) string {
	var messages []struct {
		Role    string         `json:"role"`
		Content jsontext.Value `json:"content"`
		Calls   jsontext.Value `json:"tool_calls"`
	}
	if json.Unmarshal(prompt, &messages, lenient) != nil || len(messages) == 0 || messages[0].Role == "" {
		return unquoted(prompt)
	}
	paragraphs := make([]string, len(messages))
	for i, m := range messages {
		paragraphs[i] = m.Role + ": " + unquoted(m.Content) + unquoted(m.Calls)
	}
	return strings.Join(paragraphs, "\n\n")
}

// unquoted returns a string's text, nothing for null, and any other value as JSON.
func unquoted(value jsontext.Value) (text string) {
	if json.Unmarshal(value, &text, lenient) != nil {
		return string(value)
	}
	return text
}
