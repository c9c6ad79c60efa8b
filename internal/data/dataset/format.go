package dataset

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/data/corpus"
)

// A format makes rows of the converter's record and adds them to it. Threads share a format, but not a converter.
type format func(*converter) error

// A converter is one thread's means of turning the records of a source into rows.
type converter struct {
	record
	builder
	source            *Source
	named             []namedColumn
	ids, labels, mask []int32 // scratch space for a format
	answers           []int32 // likewise: the labels that there would be without train_on_inputs
	isChat            bool    // the record went through a chat template
	asking            bool    // rows keep their questions
	place             corpus.Place
}

func newConverter(in *input, spec *Spec) *converter {
	return &converter{builder: builder{spec: spec}, source: &in.Source, named: in.optionalColumns(), asking: in.asked}
}

func (c *converter) convert(object []byte, f format) error {
	if err := c.parse(object); err != nil {
		return err
	}
	for i, n := range c.named {
		if c.find(n.column) != nil {
			c.seen |= 1 << i
		}
	}
	c.ids, c.labels, c.mask = c.ids[:0], c.labels[:0], c.mask[:0]
	c.piece, c.leftOut, c.note, c.isChat = 0, c.remove(c.source.IgnoreColumns), nil, false
	if err := c.readValues(); err != nil {
		return err
	}
	return f(c)
}

// newFormat returns the format of a source that has passed its check.
func newFormat(source Source, spec *Spec) (format, error) {
	if source.Type == "" && spec.Kind == Texts {
		return untyped(spec), nil
	}
	t, err := spec.LoadTokenizer()
	if err != nil {
		return nil, err
	}
	switch {
	case judgesAnswers(spec.Kind):
		return answers(t, source, spec)
	case spec.Kind == Prompts && (source.Type == "" || source.Type == ChatTemplate):
		return prompts(t, source, spec), nil
	case spec.Kind == Steps:
		return steps(t, source.Steps)
	case source.Type == InputOutput:
		return inputOutput(t), nil
	case source.Type == ChatTemplate:
		return conversation(t, spec, source.Chat)
	}
	e, err := newEncoder(t)
	if source.Type == Alpaca || source.Type == Custom {
		return exchange(e, source), err
	}
	return completion(e, source.textColumn()), err
}

func (s Source) textColumn() string { return cmp.Or(s.Field, "text") }

// keyColumns returns names of which a table of the source's type has at least one, and by which its header is known.
func (s Source) keyColumns(k Kind) []string {
	switch {
	case k == Verdicts:
		return slices.Concat(s.Answers.label(), s.Answers.chosen())
	case judgesAnswers(k):
		return s.Answers.chosen()
	case k == Steps:
		return []string{stepsColumn}
	case s.Transform != nil:
		return nil
	case k == Prompts && (s.Type == "" || s.Type == ChatTemplate):
		return or(s.Chat.FieldMessages, promptColumn, "messages", "conversations")
	}
	switch s.Type {
	case "":
		return []string{"input_ids", completionColumn}
	case Alpaca, Custom:
		return []string{s.Custom.withDefaults().FieldInstruction}
	case InputOutput:
		return []string{"segments"}
	case ChatTemplate:
		key, _ := s.Chat.Columns()
		return key
	}
	if s.textColumn() == "text" {
		return []string{"text", completionColumn}
	}
	return []string{s.Field}
}

// label appends the labels of the ids that have none yet.
func (c *converter) label(trained bool) {
	for _, id := range c.ids[len(c.labels):] {
		if !trained {
			id = Ignore
		}
		c.labels = append(c.labels, id)
	}
}
