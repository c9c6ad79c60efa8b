package task

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
)

// An answer may have twice the tokens of the longest expected one and this many more, since a model may spell a right answer in
// other tokens, or put white space around it.
const spareTokens = 16

// A Task is the questions of an evaluation. It never changes, so ranks share it.
type Task struct {
	Sets []Set
	// MaxTokens is the most tokens in an answer.
	MaxTokens int

	questions []dataset.Query // of each set in turn
	format    *infer.Format
	context   int // the most tokens in a prompt and its answer
	reinforce bool
}

// A Set is the questions that come from one split.
type Set struct {
	feed.Split
	Answerable, Asked int // of its rows
}

// New chooses the questions of some splits, whose rows must have been loaded with them. It returns nil if there are none.
func New(c *config.Config, m *assemble.Model, parts dataset.Parts, splits []feed.Split) (t *Task, err error) {
	t = &Task{reinforce: c.Objective.Rows() == dataset.Prompts}
	positions := cmp.Or(m.MaxPositions, dataset.MaxSequenceLen)
	for _, split := range splits {
		t.choose(split, c.Answering.Rows, positions)
	}
	if len(t.questions) == 0 {
		return nil, nil
	}
	t.format, err = infer.NewFormat(c, m, parts)
	if err != nil {
		return nil, err
	}
	t.MaxTokens, err = t.answerLimit(c)
	for _, q := range t.questions {
		t.context = max(t.context, min(len(q.IDs)+t.MaxTokens, positions))
	}
	return t, err
}

// choose adds up to most questions of a split, or all if that is 0. They are evenly spaced, since a file may be sorted.
func (t *Task) choose(split feed.Split, most, positions int) {
	set := Set{Split: split}
	for range split.Rows.Queries {
		set.Answerable++
	}
	most, seen := min(cmp.Or(most, set.Answerable), set.Answerable), 0
	for i := range split.Rows.Queries {
		if seen*most%set.Answerable < most {
			if q, ok := split.Rows.Query(i); ok && len(q.IDs) < positions {
				t.questions = append(t.questions, q)
				set.Asked++
			}
		}
		seen++
	}
	t.Sets = append(t.Sets, set)
}

func (t *Task) answerLimit(c *config.Config) (int, error) {
	if c.Answering.MaxTokens > 0 {
		return c.Answering.MaxTokens, nil
	}
	longest := 0
	for _, q := range t.questions {
		ids, err := t.format.Tokenizer.Append(nil, q.Expected)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", q.Place, err)
		}
		longest = max(longest, len(ids))
	}
	return 2*longest + spareTokens, nil
}

// Len returns the number of questions.
func (t *Task) Len() int { return len(t.questions) }

// NoQuestions is the warning for a user who has asked for answers in vain.
const NoQuestions = "no answers are generated, since no row that is evaluated has a question and its answer"

// Remark tells of each set whose rows are not all answered.
func (t *Task) Remark(at site.Site) {
	for _, s := range t.Sets {
		rows := s.Rows.Len()
		if s.Asked == rows {
			continue
		}
		text := fmt.Sprintf("%s: answers are generated for %d of its %s", s.Name, s.Asked, units.Plural(rows, "row"))
		if s.Answerable < rows {
			text += fmt.Sprintf("; those with no question and answer (%d) are not asked", rows-s.Answerable)
		}
		if s.Asked < s.Answerable {
			text += "; eval_generate_rows: 0 asks for all"
		}
		at.Notice(text)
	}
}

// Need returns the longest sequence, and how many each of that many data ranks must answer. A nil task needs nothing.
func (t *Task) Need(dataRanks int) infer.Limits {
	if t == nil {
		return infer.Limits{}
	}
	return infer.Limits{Context: t.context, Sequences: arith.CeilDiv(len(t.questions), dataRanks)}
}

// Requests returns a data rank's share, which is every question whose index leaves that remainder. The answers are greedy.
func (t *Task) Requests(dataRank, dataRanks int) (requests []infer.Request) {
	for i := dataRank; i < len(t.questions); i += dataRanks {
		q := t.questions[i]
		r := t.format.Request(q.IDs)
		r.Seeds, r.MaxTokens, r.Continues = []uint64{0}, min(t.MaxTokens, t.context-len(q.IDs)), q.Continues
		requests = append(requests, r)
	}
	return requests
}

// BySet parts a list that has an item for each question.
func BySet[T any](t *Task, items []T) (parts [][]T) {
	for _, s := range t.Sets {
		parts, items = append(parts, slices.Clip(items[:s.Asked])), items[s.Asked:]
	}
	return parts
}
