package dataset

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/text/chat"
)

const (
	noPrompt unusable = "no prompt"

	// besidePrompt is what a user may expect the model to be shown, although TRL shows it only the prompt.
	besidePrompt = chat.SystemPrompt | chat.Background | chat.History | chat.Tools | chat.MediaLink
)

// prompts reads rows of the kind [Prompts] that have no type, or are conversations.
func prompts(t Tokenizer, source Source, spec *Spec) format {
	template := sync.OnceValues(func() (*chat.Encoder, error) { return newTemplate(t, spec, source.Chat) })
	return func(c *converter) error {
		c.fromText = true
		names := or(source.Chat.FieldMessages, promptColumn, "messages", "conversations")
		name := c.firstFilled(names...)
		switch {
		case name == "" && c.hasAny(names):
			return noPrompt
		case name == "":
			return c.missing(names[0], c.promptHint())
		case source.Type == "" && name == promptColumn && !c.isMessages(name):
			return c.addTextPrompt(t)
		}
		encoder, err := template()
		if err != nil {
			return fmt.Errorf("the row is a conversation, but %w", err)
		}
		c.parts.Messages = source.Type == ""
		return c.addChatPrompt(encoder, name)
	}
}

func (c *converter) promptHint() string {
	if asked := c.meaning(chat.Question); asked != "" {
		return "to ask that as a user's message, set type: chat_template and field_messages: " + asked
	}
	return "give each row a text or a list of messages there, or set type to a function that does"
}

func (c *converter) addTextPrompt(t Tokenizer) error {
	prompt, err := c.text(promptColumn)
	if err != nil {
		return err
	}
	err = cmp.Or(c.noteUnshown(reading{columns: []string{promptColumn}, has: holding(prompt)}), c.askText(t, prompt, c.completion()))
	if err != nil {
		return err
	}
	return c.addPrompt()
}

// addChatPrompt shows the template only TRL's column if there is no type, and otherwise all that it reads in training. A
// conversation in any other column may end with its answer.
func (c *converter) addChatPrompt(template *chat.Encoder, name string) error {
	_, columns := c.source.Chat.Columns()
	object, asTRL := c.respelt(append(columns, name)...), c.source.Type == "" && name == promptColumn
	if asTRL {
		object = slices.Concat([]byte(`{"prompt":`), c.find(name), []byte{'}'})
	}
	whole, err := template.EncodeColumn(object, name, name != promptColumn)
	if err != nil {
		return err
	}
	whole.Missed &^= chat.Answer // The rewards get that.
	if asTRL {
		whole.Missed, err = 0, c.noteUnshown(reading{columns: whole.Columns, has: whole.Has})
	}
	if err := cmp.Or(err, c.accountFor(nil, whole)); err != nil {
		return err
	}
	q, err := template.LastExchange(whole)
	if err != nil {
		return err
	}
	if list := c.list(name); asTRL && list.Kind() == '[' {
		q.Messages = list
	}
	if err := c.ask(Query{IDs: q.IDs, Prompt: q.Messages, Expected: cmp.Or(q.Answer, c.completion())}); err != nil {
		return err
	}
	return c.addPrompt()
}

// noteUnshown counts the columns that look like a part of the prompt, and refuses those that TRL would show the model.
func (c *converter) noteUnshown(r reading) error {
	for _, column := range c.columns {
		if c.isLost(column, besidePrompt, r) {
			c.leftOut = append(c.leftOut, fmt.Sprintf("column %.40q from the prompt, so only the rewards get it", column.name))
		}
	}
	return c.checkUnread(chat.Media, r)
}

// completion returns the answer in TRL's column, if that has a text or one message.
func (r *record) completion() string {
	var messages []struct {
		Content string `json:"content"`
	}
	if r.holdsMessages(completionColumn) {
		if json.Unmarshal(r.list(completionColumn), &messages) != nil || len(messages) != 1 {
			return ""
		}
		return messages[0].Content
	}
	text, _ := r.text(completionColumn) // Anything else is for the rewards alone.
	return text
}

// addPrompt keeps or drops the prompt of the question that was asked last. It is never cut, since the model would then answer
// another question.
func (b *builder) addPrompt() error {
	ids := b.prompt
	switch {
	case b.note == nil:
		return errors.New("the row is a text with no question and answer, so there is nothing to ask; " +
			"give it a column named prompt, and remove type")
	case len(ids) == 0:
		return noPrompt
	case len(ids) > b.spec.SequenceLen && b.spec.Excess == Raise:
		return fmt.Errorf("the prompt has %d tokens, which is more than %s; %s, or set excess_length_strategy: drop",
			len(ids), b.spec.limitName(), b.spec.longerLimit())
	case len(ids) > b.spec.SequenceLen:
		b.rows = append(b.rows, b.newDraft(len(ids), tooLong))
		return nil
	}
	labels := slices.Repeat([]int32{Ignore}, len(ids))
	if err := b.checkVocabulary(ids, labels); err != nil {
		return err
	}
	d := b.newDraft(len(ids), kept)
	b.keep(&d, ids, labels)
	b.appendExtras(&d, example{})
	b.rows = append(b.rows, d)
	return nil
}
