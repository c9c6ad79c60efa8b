package dataset

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/text/chat"
)

var (
	// promptMasks are columns with 0 for each token of a prompt, and lossMasks with 0 for any that bears no loss.
	promptMasks = []string{"completion_mask", "assistant_masks", "assistant_mask", "assistant_tokens_mask", "response_mask"}
	lossMasks   = []string{"loss_mask", "loss_masks", "label_mask", "labels_mask"}

	// otherLabels and otherBounds say in ways that are not read which tokens bear loss, and where documents start.
	otherLabels = []string{"shift_labels", "label_ids", "target_ids", "loss_weights", "prompt_length", "prompt_len"}
	otherBounds = []string{"cu_seq_lens_q", "cu_seqlens", "seq_idx", "document_ids"}
)

// untyped reads token ids, or else a prompt and its completion. Only the latter need the model to have a tokenizer.
func untyped(spec *Spec) format {
	load := sync.OnceValues(func() (encoder, error) {
		t, err := spec.LoadTokenizer()
		if err != nil {
			return encoder{}, err
		}
		return newEncoder(t)
	})
	return func(c *converter) error {
		switch {
		case c.has("input_ids"), c.find("input_ids") != nil && !c.isPair():
			return c.addTokens()
		case !c.isPair():
			return c.missing("input_ids", "the data set has no type, so "+c.hint())
		}
		e, err := load()
		if err != nil {
			return err
		}
		c.fromText = true
		return c.addPair(e)
	}
}

// addTokens reads input_ids, and what transformers and TRL write beside them.
func (c *converter) addTokens() (err error) {
	c.ids, err = c.appendInts(c.ids, "input_ids")
	if err != nil {
		return err
	}
	c.labels, err = c.perToken(c.labels, "labels")
	if err != nil {
		return err
	}
	labelled := len(c.labels) > 0
	c.label(true)
	c.answers = append(c.answers[:0], c.labels...)
	if !slices.ContainsFunc(c.columns, isUnusual) {
		return c.addDocuments(nil) // There is no other column to look for.
	}
	masked, err := c.applyMasks()
	if err != nil {
		return err
	}
	if !labelled && !masked {
		err = c.refuseAny(otherLabels, "which tokens bear loss", "labels or completion_mask")
	}
	if err := cmp.Or(err, c.checkUnread(chat.Media, reading{})); err != nil {
		return err
	}
	positions, err := c.readPositions()
	if err != nil {
		return err
	}
	return c.addDocuments(positions)
}

func isUnusual(c column) bool {
	name := string(c.name)
	return name != "input_ids" && name != "labels" && name != "attention_mask"
}

// perToken reads an optional column that has a number for each id.
func (c *converter) perToken(dst []int32, name string) ([]int32, error) {
	dst, err := c.appendInts(dst[:0], name)
	if err == nil && c.has(name) && len(dst) != len(c.ids) {
		err = fmt.Errorf("%s has %d entries but input_ids has %d; give one for each token", name, len(dst), len(c.ids))
	}
	return dst, err
}

// readMask sets the converter's mask to a column of 0 and 1, or empties it if there is none.
func (c *converter) readMask(name, remedy string) (err error) {
	c.mask, err = c.perToken(c.mask, name)
	if err != nil {
		return err
	}
	for _, m := range c.mask {
		if m != 0 && m != 1 {
			return fmt.Errorf("%s has %d, but may hold only 0 and 1; %s", name, m, remedy)
		}
	}
	return nil
}

// applyMasks takes the label from each token that any mask leaves out, and reports whether there is a mask.
func (c *converter) applyMasks() (found bool, _ error) {
	apply := func(names []string, idle bool) error {
		for _, name := range names {
			if err := c.readMask(name, "give 1 for each token to train on"); err != nil {
				return err
			}
			for t, m := range c.mask {
				found = true
				if m == 0 {
					c.answers[t] = Ignore
				}
				if m == 0 && !idle {
					c.labels[t] = Ignore
				}
			}
		}
		return nil
	}
	err := cmp.Or(apply(promptMasks, c.spec.TrainOnInputs), apply(lossMasks, false))
	return found, err
}

// refuseAny fails if the record has one of the named columns.
func (c *converter) refuseAny(names []string, meaning, remedy string) error {
	for _, name := range names {
		if c.has(name) {
			return fmt.Errorf("column %q says %s in a way that shoal does not read; give %s, or %s",
				name, meaning, remedy, leaveOut(name))
		}
	}
	return nil
}

// addDocuments removes any padding, and adds each document of a packed row as a row of its own.
func (c *converter) addDocuments(positions []int32) error {
	if err := c.readMask("attention_mask", "give each document a row of its own"); err != nil {
		return err
	}
	ids, labels, positions := c.unpadded(c.ids), c.unpadded(c.labels), c.unpadded(positions)
	answers, start := c.unpadded(c.answers), 0
	addUpTo := func(end int) error {
		if err := c.askTokens(ids[start:end], answers[start:end]); err != nil {
			return err
		}
		return c.add(ids[start:end], labels[start:end])
	}
	for t := 1; t < len(positions); t++ {
		if positions[t] == positions[t-1]+1 {
			continue
		}
		if positions[t] != 0 {
			return fmt.Errorf("position_ids goes from %d to %d; it may only count up, or start a document at 0",
				positions[t-1], positions[t])
		}
		if err := addUpTo(t); err != nil {
			return err
		}
		start = t
	}
	return addUpTo(len(ids))
}

// readPositions returns each token's index in its document, or nothing if the record does not tell.
func (c *converter) readPositions() (positions []int32, _ error) {
	const lengthsColumn = "seq_lengths"
	switch {
	case c.has("position_ids"):
		return c.perToken(nil, "position_ids")
	case !c.has(lengthsColumn):
		return nil, c.refuseAny(otherBounds, "where documents start", "position_ids or seq_lengths")
	}
	lengths, err := c.appendInts(nil, lengthsColumn)
	if err != nil {
		return nil, err
	}
	mismatch := func() error {
		return fmt.Errorf("seq_lengths does not add up to the %d tokens of input_ids; give each document's length", len(c.ids))
	}
	for _, length := range lengths {
		if length < 0 || int(length) > len(c.ids)-len(positions) {
			return nil, mismatch()
		}
		for position := range length {
			positions = append(positions, position)
		}
	}
	if len(positions) < len(c.ids) {
		return nil, mismatch()
	}
	return positions, nil
}

// unpadded removes the values whose mask is 0, in place.
func (c *converter) unpadded(values []int32) []int32 {
	if len(c.mask) == 0 {
		return values
	}
	n := 0
	for t, value := range values {
		values[n] = value
		n += int(c.mask[t])
	}
	return values[:n]
}
