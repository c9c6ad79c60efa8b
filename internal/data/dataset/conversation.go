package dataset

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

func newTemplate(t Tokenizer, spec *Spec, options chat.Options) (*chat.Encoder, error) {
	full, ok := t.(*tokenizer.Tokenizer)
	if !ok {
		return nil, fmt.Errorf("a chat template cannot use a tokenizer of type %T", t)
	}
	return chat.New(full, spec.TokenizerDir, options)
}

// conversation leaves the whole record to a chat template.
func conversation(t Tokenizer, spec *Spec, options chat.Options) (format, error) {
	options.TrainOnInputs = options.TrainOnInputs || spec.TrainOnInputs
	key, columns := options.Columns()
	template, err := newTemplate(t, spec, options)
	return func(c *converter) error {
		if !c.hasAny(key) {
			return c.missing(key[0], c.hint())
		}
		encoded, err := template.Encode(c.respelt(columns...))
		if err != nil {
			return c.orPreferenceHint(err)
		}
		if err := c.checkVerdict("label", "kto_tag"); err != nil {
			return err
		}
		if err := c.accountFor(nil, encoded); err != nil {
			return err
		}
		if err := c.askConversation(template, encoded); err != nil {
			return err
		}
		d := documentOf(encoded)
		if spec.Kind == TopTokens {
			return c.addTopTokens(d)
		}
		return c.add(d.ids, d.labels)
	}, err
}

// accountFor refuses a record with a column that its conversations lack, and notes what they leave out on purpose. read names
// any columns that went into them under another name.
func (c *converter) accountFor(read []string, encodings ...chat.Encoding) error {
	c.isChat = true
	r := reading{columns: slices.Concat(read, encodings[0].Columns), has: func(text string) bool {
		return slices.ContainsFunc(encodings, func(e chat.Encoding) bool { return e.Has(text) })
	}}
	if err := c.checkUnread(encodings[0].Missed, r); err != nil {
		return err
	}
	for _, column := range c.columns {
		if waived := encodings[0].Waived; waived != 0 && c.isLost(column, waived, r) {
			c.leftOut = append(c.leftOut, fmt.Sprintf("column %.40q", column.name))
		}
	}
	for _, e := range encodings {
		for _, what := range e.LeftOut {
			if !slices.Contains(c.leftOut, what) {
				c.leftOut = append(c.leftOut, what)
			}
		}
		c.seen |= e.Named << len(c.named)
	}
	return nil
}

func documentOf(e chat.Encoding) document {
	labels := slices.Clone(e.IDs)
	for t, trained := range e.Trained {
		if !trained {
			labels[t] = Ignore
		}
	}
	return document{e.IDs, labels}
}
