package data

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

func newFormat(source Source, spec *Spec, tokenizer func() (Tokenizer, error)) (format, error) {
	if source.Field != "" && source.Type != "completion" {
		return nil, errors.New("field applies only to type: completion; set that type or remove field")
	}
	switch source.Type {
	case "":
		return pretokenized, nil
	case "alpaca":
		e, err := newEncoder(tokenizer)
		return alpaca(e, spec), err
	case "completion":
		e, err := newEncoder(tokenizer)
		return completion(e, spec, cmp.Or(source.Field, "text")), err
	}
	return nil, fmt.Errorf("type %q is not supported; use alpaca, completion, or none for pretokenized rows", source.Type)
}

// pretokenized reads input_ids with optional labels and attention_mask.
func pretokenized(c *converter) (err error) {
	const remedy = "rows with no type must be pretokenized, so for text set type: alpaca or type: completion"
	if err := c.require(remedy, "input_ids"); err != nil {
		return err
	}
	if c.ids, err = c.appendInts(c.ids, "input_ids"); err != nil {
		return err
	}
	if c.labels, err = c.perToken(c.labels, "labels"); err != nil {
		return err
	}
	if c.mask, err = c.perToken(c.mask, "attention_mask"); err != nil {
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

// alpacaPrompt returns the prompt of the Stanford Alpaca format.
func alpacaPrompt(instruction, input string) string {
	const (
		task    = "Below is an instruction that describes a task"
		request = ". Write a response that appropriately completes the request.\n\n### Instruction:\n"
		respond = "\n\n### Response:\n"
	)
	if input == "" {
		return task + request + instruction + respond
	}
	return task + ", paired with an input that provides further context" + request + instruction +
		"\n\n### Input:\n" + input + respond
}

// alpaca tokenises the prompt and the output apart, as axolotl does, so that no token spans the two.
func alpaca(e encoder, spec *Spec) format {
	return func(c *converter) error {
		const remedy = "type alpaca needs instruction and output, and reads input if it is there"
		if err := c.require(remedy, "instruction", "output"); err != nil {
			return err
		}
		instruction, err1 := c.text("instruction")
		input, err2 := c.text("input")
		output, err3 := c.text("output")
		err := cmp.Or(err1, err2, err3)
		if err != nil {
			return err
		}
		if c.ids, _, err = e.AppendInput(c.ids, alpacaPrompt(instruction, input), spec.SequenceLen); err != nil {
			return err
		}
		prompt := len(c.ids)
		if c.ids, _, err = e.appendEnded(c.ids, output, spec.SequenceLen); err != nil {
			return err
		}
		if bos, ok := e.BOS(); ok && len(c.ids) > prompt && c.ids[prompt] == bos {
			c.ids = slices.Delete(c.ids, prompt, prompt+1)
		}
		c.labels = append(c.labels, c.ids...)
		if !spec.TrainOnInputs {
			for t := range prompt {
				c.labels[t] = Ignore
			}
		}
		return c.add(c.ids, c.labels)
	}
}

// maxChunks is how many rows axolotl makes of one completion text at most.
const maxChunks = 64

// completion cuts a text into rows of the sequence length, and trains on all of it.
func completion(e encoder, spec *Spec, field string) format {
	return func(c *converter) error {
		if err := c.require("set field to the column that holds the text", field); err != nil {
			return err
		}
		text, err := c.text(field)
		if err != nil {
			return err
		}
		var cut bool
		if c.ids, cut, err = e.appendEnded(c.ids, text, maxChunks*spec.SequenceLen); err != nil {
			return err
		}
		if cut {
			c.tally.Truncated++
		}
		if len(c.ids) == 0 {
			c.tally.TooShort++
		}
		for chunk := range slices.Chunk(c.ids, spec.SequenceLen) {
			if err := c.add(chunk, chunk); err != nil {
				return err
			}
		}
		return nil
	}
}

// An encoder is a tokenizer that is known to have an end-of-sequence token.
type encoder struct {
	Tokenizer
	eos int32
}

func newEncoder(load func() (Tokenizer, error)) (encoder, error) {
	t, err := load()
	if err != nil {
		return encoder{}, err
	}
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
