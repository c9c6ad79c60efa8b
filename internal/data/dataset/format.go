package dataset

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// A format makes rows of the converter's record and adds them to it. Threads share a format, but not a converter.
type format func(*converter) error

// A converter is one thread's means of turning records into rows.
type converter struct {
	record
	builder
	ids, labels, mask []int32 // scratch space for a format
}

func (c *converter) convert(object []byte, f format) error {
	if err := c.parse(object); err != nil {
		return err
	}
	c.ids, c.labels, c.mask = c.ids[:0], c.labels[:0], c.mask[:0]
	return f(c)
}

// newFormat returns the format of a source that has passed its check.
func newFormat(source Source, spec *Spec) (format, error) {
	if source.Type == "" {
		return pretokenized, nil
	}
	t, err := spec.LoadTokenizer()
	if err != nil {
		return nil, err
	}
	switch source.Type {
	case InputOutput:
		return inputOutput(t, spec), nil
	case ChatTemplate:
		return conversation(t, spec, source.Chat)
	}
	e, err := newEncoder(t)
	switch source.Type {
	case Alpaca, Custom:
		return exchange(e, spec, source), err
	case Completion:
		return completion(e, spec, source.textColumn(), maxChunks*spec.SequenceLen), err
	default:
		return completion(e, spec, source.textColumn(), math.MaxInt32), err
	}
}

func (s Source) textColumn() string { return cmp.Or(s.Field, "text") }

// keyColumns returns names of which a table of the source's type has at least one, and by which its header is known.
func (s Source) keyColumns() []string {
	switch s.Type {
	case "":
		return []string{"input_ids"}
	case Alpaca, Custom:
		return []string{s.Custom.withDefaults().FieldInstruction}
	case InputOutput:
		return []string{"segments"}
	case ChatTemplate:
		return messageColumns(s.Chat)
	default:
		return []string{s.textColumn()}
	}
}

// pretokenized reads input_ids with optional labels and attention_mask.
func pretokenized(c *converter) error {
	const remedy = "rows with no type must be pretokenized, so for text set type: alpaca or type: completion"
	if err := c.require(remedy, "input_ids"); err != nil {
		return err
	}
	var errs [3]error
	c.ids, errs[0] = c.appendInts(c.ids, "input_ids")
	c.labels, errs[1] = c.perToken(c.labels, "labels")
	c.mask, errs[2] = c.perToken(c.mask, "attention_mask")
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if len(c.labels) == 0 {
		c.labels = append(c.labels, c.ids...)
	}
	if err := c.stripPadding(); err != nil {
		return err
	}
	return c.add(c.ids, c.labels)
}

// perToken reads an optional column that has a number for each id.
func (c *converter) perToken(dst []int32, name string) ([]int32, error) {
	dst, err := c.appendInts(dst, name)
	if err == nil && c.has(name) && len(dst) != len(c.ids) {
		err = fmt.Errorf("%s has %d entries but input_ids has %d; give one for each token", name, len(dst), len(c.ids))
	}
	return dst, err
}

func (c *converter) stripPadding() error {
	if len(c.mask) == 0 {
		return nil
	}
	n := 0
	for t, m := range c.mask {
		if m != 0 && m != 1 {
			return fmt.Errorf("attention_mask has %d, but may hold only 0 and 1; give each document a row of its own", m)
		}
		c.ids[n], c.labels[n] = c.ids[t], c.labels[t]
		n += int(m)
	}
	c.ids, c.labels = c.ids[:n], c.labels[:n]
	return nil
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

// inputOutput joins segments of text that are tokenised apart, and adds no token of its own.
func inputOutput(t Tokenizer, spec *Spec) format {
	const shape = `[{"label": false, "text": "..."}, {"label": true, "text": "..."}]`
	return func(c *converter) error {
		if err := c.require("type input_output needs segments such as "+shape, "segments"); err != nil {
			return err
		}
		var segments []struct {
			Label *bool  `json:"label"`
			Text  string `json:"text"`
		}
		err := json.Unmarshal(c.list("segments"), &segments, json.MatchCaseInsensitiveNames(true))
		if err != nil {
			return fmt.Errorf("segments must be a list such as %s", shape)
		}
		for i, segment := range segments {
			if segment.Label == nil {
				return fmt.Errorf("segment %d has no label; give true to train on its text, or false", i+1)
			}
			c.ids, err = t.Append(c.ids, segment.Text)
			if err != nil {
				return err
			}
			c.label(*segment.Label || spec.TrainOnInputs)
		}
		return c.add(c.ids, c.labels)
	}
}

func messageColumns(options chat.Options) []string {
	if options.FieldMessages != "" {
		return []string{options.FieldMessages}
	}
	return []string{"messages", "conversations"}
}

// conversation leaves the whole record to a chat template.
func conversation(t Tokenizer, spec *Spec, options chat.Options) (format, error) {
	full, ok := t.(*tokenizer.Tokenizer)
	if !ok {
		return nil, fmt.Errorf("a chat template cannot use a tokenizer of type %T", t)
	}
	options.TrainOnInputs = options.TrainOnInputs || spec.TrainOnInputs
	columns := append(messageColumns(options), cmp.Or(options.FieldTools, "tools"), "system")
	template, err := chat.New(full, spec.TokenizerDir, options)
	return func(c *converter) error {
		encoded, err := template.Encode(c.respelt(columns...))
		if err != nil {
			return err
		}
		for t, id := range encoded.IDs {
			c.ids = append(c.ids, id)
			c.label(encoded.Trained[t])
		}
		return c.add(c.ids, c.labels)
	}, err
}

// maxChunks is how many rows axolotl makes of one completion text at most.
const maxChunks = 64

// completion cuts the first limit tokens of a text into rows of the sequence length, and trains on all of them.
func completion(e encoder, spec *Spec, field string, limit int) format {
	return func(c *converter) error {
		if err := c.require("set field to the column that holds the text", field); err != nil {
			return err
		}
		text, err := c.text(field)
		if err != nil {
			return err
		}
		var cut bool
		c.ids, cut, err = e.appendEnded(c.ids, text, limit)
		if err != nil {
			return err
		}
		if len(c.ids) == 0 {
			return c.add(nil, nil)
		}
		for chunk := range slices.Chunk(c.ids, spec.SequenceLen) {
			if err := c.add(chunk, chunk); err != nil {
				return err
			}
		}
		c.rows[len(c.rows)-1].truncated = cut
		return nil
	}
}

// An encoder is a tokenizer that is known to have an end-of-sequence token.
type encoder struct {
	Tokenizer
	eos int32
}

func newEncoder(t Tokenizer) (encoder, error) {
	eos, ok := t.EOS()
	if !ok {
		return encoder{}, errors.New("the tokenizer has no end-of-text token; set eos_token in tokenizer_config.json")
	}
	return encoder{t, eos}, nil
}

// appendEnded is AppendInput, but ends the text with EOS if there is room. Empty text gives no tokens at all.
func (e encoder) appendEnded(dst []int32, text string, limit int) (ids []int32, cut bool, err error) {
	if text == "" {
		return dst, false, nil
	}
	ids, cut, err = e.AppendInput(dst, text, limit)
	if n := len(ids) - len(dst); n > 0 && n < limit && ids[len(ids)-1] != e.eos {
		ids = append(ids, e.eos)
	}
	return ids, cut, err
}
