package dataset

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// TRL's columns for the steps of an answer, and for whether each is right.
const (
	stepsColumn      = "completions"
	stepLabelsColumn = "labels"
)

// A StepFormat says how the steps of an answer become a row.
type StepFormat struct {
	Separator string // follows each step
	MaxTokens int    // in all the steps, or 0 for no limit
	LastOnly  bool   // only the last step has its label
}

// steps tokenises a prompt and each step apart, as axolotl does, and labels the last token of each step with 1 or 0.
func steps(t Tokenizer, f StepFormat) (format, error) {
	separator, err := t.Append(nil, f.Separator)
	return func(c *converter) error {
		c.fromText = true
		prompt, texts, verdicts, err := c.readSteps()
		if err != nil {
			return err
		}
		if bos, ok := t.BOS(); ok {
			c.ids = append(c.ids, bos)
		}
		c.ids, err = t.Append(c.ids, prompt)
		if err != nil {
			return err
		}
		c.ids = slices.Delete(c.ids, 0, tokenizer.SpareBOS(t, c.ids))
		start := len(c.ids)
		for i, text := range texts {
			before := len(c.ids)
			c.ids, err = t.Append(c.ids, text)
			if err != nil {
				return err
			}
			c.ids = append(c.ids, separator...)
			if len(c.ids) == before {
				return errEmpty(stepsColumn)
			}
			c.label(false)
			if !f.LastOnly || i == len(texts)-1 {
				c.labels[len(c.labels)-1] = verdicts[i]
			}
		}
		d := document{c.ids, c.labels}
		if f.MaxTokens > 0 && len(d.ids)-start > f.MaxTokens {
			d = d.cut(start + f.MaxTokens)
			if !d.hasLabel() {
				return noStepLeft
			}
			c.leftOut = append(c.leftOut, "the steps beyond max_completion_length")
		}
		return c.addExample(example{documents: []document{d}})
	}, err
}

func (c *converter) readSteps() (prompt string, texts []string, verdicts []int32, err error) {
	columns := []string{promptColumn, stepsColumn, stepLabelsColumn}
	for _, name := range columns {
		if c.find(name) == nil {
			return "", nil, nil, c.missing(name, "a process reward model needs a prompt, its steps in completions, and their labels")
		}
	}
	prompt, err = c.text(promptColumn)
	if err != nil {
		return "", nil, nil, err
	}
	var labels []jsontext.Value
	switch {
	case json.Unmarshal(c.list(stepsColumn), &texts) != nil:
		return "", nil, nil, fmt.Errorf(`column %q must list the text of each step, as in ["2 + 2 is 4.", "So x is 4."]`, stepsColumn)
	case json.Unmarshal(c.list(stepLabelsColumn), &labels) != nil:
		return "", nil, nil, fmt.Errorf("column %q must list whether each step is right, as in [true, false]", stepLabelsColumn)
	case len(texts) == 0:
		return "", nil, nil, errEmpty(stepsColumn)
	case len(labels) != len(texts):
		return "", nil, nil, fmt.Errorf("%s has %d entries but %s has %d; give one label for each step",
			stepLabelsColumn, len(labels), stepsColumn, len(texts))
	}
	for i, label := range labels {
		verdict, ok := parseVerdict(label)
		if !ok {
			return "", nil, nil, fmt.Errorf("%w: that of step %d is %.24s", noBoolean, i+1, label)
		}
		verdicts = append(verdicts, verdict)
	}
	has := holding(append([]string{prompt}, texts...)...)
	return prompt, texts, verdicts, c.checkUnread(besideExchange, reading{columns, has, prompt})
}
