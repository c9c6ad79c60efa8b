package dataset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/shoal/shoal/internal/format/table"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/objective"
)

// An AnswerFormat says where a row has its prompt and the answers that are judged. An empty field takes the usual columns.
type AnswerFormat struct {
	Variant     string // the config's type, if that is only for such rows
	UsualPrompt string // the column that the variant looks in first

	FieldPrompt, FieldChosen, FieldRejected, FieldCompletion, FieldLabel string
	PromptFormat, ChosenFormat, RejectedFormat, CompletionFormat         string // for type [Custom]
}

// judgesAnswers reports whether the rows of a kind are a prompt with one or two answers.
func judgesAnswers(k Kind) bool { return k == Pairs || k == RatedPairs || k == Verdicts }

// or returns the column that a key names, or else the usual ones.
func or(named string, usual ...string) []string {
	if named != "" {
		return []string{named}
	}
	return usual
}

func (f AnswerFormat) chosen() []string { return or(f.FieldChosen, "chosen", "chosen_response") }
func (f AnswerFormat) rejected() []string {
	return or(f.FieldRejected, "rejected", "rejected_response")
}
func (f AnswerFormat) label() []string { return or(f.FieldLabel, "label", "kto_tag") }

// A layout names the columns in which one record has its prompt and its answers.
type layout struct {
	prompt  string // empty if the answers start with it
	answers []string
}

// answers reads rows of the kinds that judge answers. Without a type, each record's form says whether it is a conversation.
func answers(t Tokenizer, source Source, spec *Spec) (format, error) {
	template := sync.OnceValues(func() (*chat.Encoder, error) { return newTemplate(t, spec, source.Chat) })
	if source.Type == ChatTemplate {
		if _, err := template(); err != nil {
			return nil, err
		}
	}
	return func(c *converter) error {
		c.fromText = true
		l, err := c.findLayout()
		if err != nil {
			return err
		}
		if source.Type == Custom || source.Type == "" && c.isPlain(l) {
			return c.addPlainAnswers(t, l)
		}
		encoder, err := template()
		if err != nil {
			return fmt.Errorf("the row is a conversation, but %w", err)
		}
		c.parts.Messages = source.Type == ""
		return c.addChatAnswers(encoder, l)
	}, nil
}

func (c *converter) findLayout() (l layout, _ error) {
	f := c.source.Answers
	l.prompt = cmp.Or(f.FieldPrompt, c.source.Chat.FieldMessages)
	if l.prompt != "" && c.find(l.prompt) == nil {
		return l, c.missing(l.prompt, "name the column that has the prompt")
	}
	if l.prompt == "" {
		l.prompt = c.firstFilled(f.UsualPrompt, "messages", "conversations", promptColumn, "question", "instruction", "input")
	}
	chosen, rejected := c.first(f.chosen()), c.first(f.rejected())
	switch judged := c.spec.Kind == Verdicts; {
	case judged && c.hasAny(f.label()):
		return c.verdictLayout(l.prompt)
	case chosen != "" && rejected != "" && f.FieldLabel == "":
		return layout{l.prompt, []string{chosen, rejected}}, nil
	case judged:
		return l, c.missing(f.label()[0], c.answersHint())
	case chosen == "":
		return l, c.missing(f.chosen()[0], c.answersHint())
	}
	return l, c.missing(f.rejected()[0], c.answersHint())
}

// verdictLayout finds the one answer of a record, which may be the last message of its prompt's column.
func (c *converter) verdictLayout(prompt string) (layout, error) {
	named := c.source.Answers.FieldCompletion
	names := or(named, completionColumn, "output", "response")
	answer := c.firstFilled(names...)
	if answer == "" && named == "" && prompt != promptColumn && c.isMessages(prompt) {
		return layout{answers: []string{prompt}}, nil
	}
	answer = cmp.Or(answer, c.first(names))
	if answer == "" {
		return layout{}, c.missing(names[0], "give each row its answer there, or name another column in type: {field_completion: COLUMN}")
	}
	return layout{prompt, []string{answer}}, nil
}

// first returns the first of some columns that the record has.
func (r *record) first(names []string) string {
	for _, name := range names {
		if r.find(name) != nil {
			return name
		}
	}
	return ""
}

// firstFilled returns the first of some columns that holds anything.
func (r *record) firstFilled(names ...string) string {
	for _, name := range names {
		if v := string(r.find(name)); name != "" && r.has(name) && v != `""` && v != "[]" {
			return name
		}
	}
	return ""
}

// isMessages reports whether a column holds a message or a list of them, and not a text.
func (r *record) isMessages(name string) bool {
	kind := r.find(name).Kind()
	return kind == '[' || kind == '{' || r.holdsMessages(name)
}

// isPlain reports whether a record has TRL's form for text that takes no chat template.
func (r *record) isPlain(l layout) bool {
	return (l.prompt == "" || l.prompt == promptColumn && !r.isMessages(l.prompt)) && !slices.ContainsFunc(l.answers, r.isMessages)
}

// addAnswers adds the whole documents of a record, in which only the answers have labels.
func (c *converter) addAnswers(documents []document) error {
	if err := checkUsable(documents); err != nil {
		return err
	}
	if c.spec.Kind == RatedPairs {
		return c.addRated(documents)
	}
	startTogether(documents)
	for i, d := range documents {
		end := len(d.labels)
		for d.labels[end-1] == Ignore {
			end--
		}
		documents[i] = d.cut(end)
	}
	switch {
	case c.spec.Kind == Pairs:
		return c.addExample(example{documents: documents})
	case len(documents) == 2: // As in TRL, a pair is a good answer and a bad one.
		if err := c.addExample(example{documents: documents[:1], value: 1}); err != nil {
			return err
		}
		return c.addExample(example{documents: documents[1:]})
	}
	name := c.first(c.source.Answers.label())
	good, ok := parseVerdict(c.find(name))
	if !ok {
		return fmt.Errorf("%w: column %.40q is %.24s", noBoolean, name, c.find(name))
	}
	if good == 0 {
		c.note = nil // A bad answer is not one to expect.
	}
	return c.addExample(example{documents: documents, value: float32(good)})
}

// startTogether makes a pair's answers start at the same token. One may start earlier if its first token spans the prompt's end.
func startTogether(documents []document) {
	first, last := documents[0], documents[len(documents)-1]
	start := min(first.firstLabel(), last.firstLabel())
	if !slices.Equal(first.ids[:start], last.ids[:start]) {
		return
	}
	for _, d := range documents {
		copy(d.labels[start:d.firstLabel()], d.ids[start:])
	}
}

// addRated adds a pair whose documents are each scored at their last token.
func (c *converter) addRated(documents []document) error {
	var margin float32
	if c.firstFilled(objective.Margin) != "" {
		v := c.find(objective.Margin)
		number, ok := parseFinite(string(v))
		if !ok {
			return fmt.Errorf("column %q must be a number, not %s; correct it, or %s",
				objective.Margin, table.Describe(v), leaveOut(objective.Margin))
		}
		margin = number
	}
	for _, d := range documents {
		d.labelLast()
	}
	return c.addExample(example{documents: documents, value: margin})
}

// parseVerdict reads a boolean as 1 or 0. A table may spell it as text or as a number.
func parseVerdict(value []byte) (_ int32, ok bool) {
	switch strings.ToLower(strings.TrimSpace(strings.Trim(string(value), `"`))) {
	case "true", "1", "1.0":
		return 1, true
	case "false", "0", "0.0":
		return 0, true
	}
	return 0, false
}
