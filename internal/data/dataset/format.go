package dataset

import (
	"cmp"
	"fmt"

	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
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
}

func newConverter(source *Source, spec *Spec) *converter {
	return &converter{builder: builder{spec: spec}, source: source, named: source.optionalColumns()}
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
	c.piece, c.leftOut = 0, c.remove(c.source.IgnoreColumns)
	if err := c.readValues(); err != nil {
		return err
	}
	return f(c)
}

// newFormat returns the format of a source that has passed its check.
func newFormat(source Source, spec *Spec) (format, error) {
	if source.Type == "" {
		return untyped(spec), nil
	}
	t, err := spec.LoadTokenizer()
	if err != nil {
		return nil, err
	}
	switch source.Type {
	case InputOutput:
		return inputOutput(t), nil
	case ChatTemplate:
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
func (s Source) keyColumns() []string {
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

// conversation leaves the whole record to a chat template.
func conversation(t Tokenizer, spec *Spec, options chat.Options) (format, error) {
	full, ok := t.(*tokenizer.Tokenizer)
	if !ok {
		return nil, fmt.Errorf("a chat template cannot use a tokenizer of type %T", t)
	}
	options.TrainOnInputs = options.TrainOnInputs || spec.TrainOnInputs
	key, columns := options.Columns()
	template, err := chat.New(full, spec.TokenizerDir, options)
	return func(c *converter) error {
		if !c.hasAny(key) {
			return c.missing(key[0], c.hint())
		}
		encoded, err := template.Encode(c.respelt(columns...))
		if err != nil {
			return err
		}
		r := reading{columns: encoded.Columns, has: encoded.Has}
		if err := cmp.Or(c.checkVerdict("label", "kto_tag"), c.checkUnread(encoded.Missed, r)); err != nil {
			return err
		}
		for _, column := range c.columns {
			if encoded.Waived != 0 && c.isLost(column, encoded.Waived, r) {
				c.leftOut = append(c.leftOut, fmt.Sprintf("column %.40q", column.name))
			}
		}
		for t, id := range encoded.IDs {
			c.ids = append(c.ids, id)
			c.label(encoded.Trained[t])
		}
		c.leftOut = append(c.leftOut, encoded.LeftOut...)
		c.seen |= encoded.Named << len(c.named)
		return c.add(c.ids, c.labels)
	}, err
}
