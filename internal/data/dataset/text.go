package dataset

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// The columns in which TRL has a question and its answer.
const (
	promptColumn     = "prompt"
	completionColumn = "completion"
)

// completion trains on all of a text. A row that has a prompt and a completion in its place trains on the latter.
func completion(e encoder, field string) format {
	beside := besideText(field)
	return func(c *converter) error {
		if (field == completionColumn || field == "text" && !c.has(field)) && c.isPair() {
			return c.addPair(e)
		}
		if c.find(field) == nil {
			return c.missing(field, c.hint())
		}
		text, err := c.text(field)
		if err != nil && c.holdsMessages(field) {
			return fmt.Errorf("%w; %s", err, c.hint())
		} else if err != nil {
			return err
		}
		missed := beside
		if text == "" { // In a table of several kinds of rows, this one may be a conversation.
			missed |= chat.Messages
		}
		if err := c.checkUnread(missed, reading{columns: []string{field}, has: holding(text)}); err != nil {
			return err
		}
		c.ids, err = e.appendEnded(c.ids, text)
		if err != nil {
			return err
		}
		return c.addPieces(c.ids)
	}
}

// addPieces divides a text that ends with EOS into rows, unless it can be one.
func (c *converter) addPieces(ids []int32) error {
	if len(ids) == 0 {
		return c.add(nil, nil)
	}
	length := c.spec.SequenceLen
	if c.source.Type == Pretrain || len(ids)-1 > length {
		length = c.spec.pieceLen()
	}
	if len(ids) > length && len(ids)%length == 1 {
		ids = ids[:len(ids)-1] // That is EOS, which could bear no loss as the first token of a row.
	}
	c.words = slices.Grow(c.words, len(ids)*wordBytes) // Growing piece by piece would leave copies of a book behind.
	for piece := range slices.Chunk(ids, length) {
		if err := c.add(piece, piece); err != nil {
			return err
		}
	}
	return nil
}

// isPair reports whether the record has TRL's prompt and completion, and not as messages.
func (r *record) isPair() bool {
	return r.find(promptColumn) != nil && r.find(completionColumn) != nil &&
		!r.holdsMessages(promptColumn) && !r.holdsMessages(completionColumn)
}

// addPair tokenises a prompt and its completion as one text, as TRL does. The loss starts at the first token that the
// prompt alone does not give.
func (c *converter) addPair(e encoder) error {
	prompt, err1 := c.text(promptColumn)
	answer, err2 := c.text(completionColumn)
	if err := cmp.Or(err1, err2, c.checkVerdict("label", "kto_tag")); err != nil {
		return err
	}
	text := prompt + answer
	if err := c.checkUnread(besideExchange, reading{[]string{promptColumn, completionColumn}, holding(text), prompt}); err != nil {
		return err
	}
	c.mask, err1 = e.appendWhole(c.mask, prompt)
	if answer == "" {
		c.ids = append(c.ids, c.mask...)
	} else {
		c.ids, err2 = e.appendEnded(c.ids, text)
	}
	if err := cmp.Or(err1, err2, c.askText(e, prompt, answer)); err != nil {
		return err
	}
	c.label(true)
	if !c.spec.TrainOnInputs {
		maskPrompt(document{c.ids, c.labels}, c.mask)
	}
	return c.add(c.ids, c.labels)
}

// maskPrompt takes the labels off a document up to its first token that the prompt alone does not give.
func maskPrompt(d document, prompt []int32) {
	for t := range min(len(prompt), len(d.ids)) {
		if prompt[t] != d.ids[t] {
			break
		}
		d.labels[t] = Ignore
	}
}

// inputOutput joins segments of text that are tokenised apart, and adds no token of its own.
func inputOutput(t Tokenizer) format {
	const shape = `[{"label": false, "text": "..."}, {"label": true, "text": "..."}]`
	return func(c *converter) error {
		if c.find("segments") == nil {
			return c.missing("segments", c.hint())
		}
		var segments []struct {
			Label *bool   `json:"label"`
			Text  *string `json:"text"`
		}
		err := json.Unmarshal(c.list("segments"), &segments, json.MatchCaseInsensitiveNames(true))
		if err != nil {
			return fmt.Errorf("segments must be a list such as %s", shape)
		}
		texts, trained := make([]string, len(segments)), make([]bool, len(segments))
		for i, segment := range segments {
			switch {
			case segment.Label == nil:
				return fmt.Errorf("segment %d has no label; give true to train on its text, or false", i+1)
			case segment.Text == nil:
				return fmt.Errorf(`segment %d has no "text"; segments must be a list such as %s`, i+1, shape)
			}
			texts[i], trained[i] = *segment.Text, *segment.Label
			c.ids, err = t.Append(c.ids, *segment.Text)
			if err != nil {
				return err
			}
			c.label(*segment.Label || c.spec.TrainOnInputs)
		}
		unread := c.checkUnread(besideExchange&^(chat.Question|chat.Messages), reading{has: holding(strings.Join(texts, ""))})
		if err := cmp.Or(unread, c.askSegments(t, texts, trained)); err != nil {
			return err
		}
		return c.add(c.ids, c.labels)
	}
}
