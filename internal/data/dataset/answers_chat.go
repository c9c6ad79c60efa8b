package dataset

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// addChatAnswers puts a prompt and each of its answers through a chat template.
func (c *converter) addChatAnswers(template *chat.Encoder, l layout) error {
	_, columns := c.source.Chat.Columns()
	object := c.respelt(slices.Concat(columns, l.answers, []string{l.prompt})...)
	messages, read, err := c.promptAsMessages(l.prompt)
	if err != nil {
		return err
	}
	if messages != nil { // Of two columns with one name, the last counts.
		member, _ := json.Marshal(map[string][]message{l.prompt: messages}) // The texts came from valid JSON.
		object = slices.Concat(object[:len(object)-1], []byte{','}, member[1:])
	}
	encoded, err := template.EncodeAnswers(object, l.prompt, l.answers...)
	if blank, ok := errors.AsType[chat.NoAnswerError](err); ok {
		return errEmpty(blank.Column)
	} else if err != nil {
		return err
	}
	if encoded.OtherPrompts && c.spec.Kind == Pairs {
		return otherPrompts
	}
	if err := c.accountFor(slices.Concat(read, l.answers), encoded.Encodings...); err != nil {
		return err
	}
	if err := c.askConversation(template, encoded.Encodings[0]); err != nil {
		return err
	}
	documents := make([]document, len(encoded.Encodings))
	for i, e := range encoded.Encodings {
		documents[i] = documentOf(e)
	}
	return c.addAnswers(documents)
}

type message map[string]string

// promptAsMessages returns the messages of a prompt that is spread over the columns of an alpaca row, and those columns. It
// returns none for a prompt that is whole in its own.
func (c *converter) promptAsMessages(name string) (messages []message, read []string, _ error) {
	if name == "" || c.isMessages(name) {
		return nil, nil, nil
	}
	read = []string{name}
	if alpaca := []string{"instruction", "input"}; slices.Contains(alpaca, name) {
		read = alpaca
	}
	var parts []string
	for _, column := range read {
		text, err := c.text(column)
		if err != nil {
			return nil, nil, err
		}
		if text != "" {
			parts = append(parts, text)
		}
	}
	history, err := c.history("history")
	if err != nil || len(parts) < 2 && len(history) == 0 {
		return nil, nil, err
	}
	keys := c.source.Chat.PropertyMappings
	say := func(role, text string) message {
		return message{cmp.Or(keys["role"], "role"): role, cmp.Or(keys["content"], "content"): text}
	}
	for _, turn := range history {
		messages = append(messages, say("user", turn.Instruction), say("assistant", turn.Output))
	}
	return append(messages, say("user", strings.Join(parts, "\n"))), append(read, "history"), nil
}
