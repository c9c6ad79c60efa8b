package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A Message is a turn of plain text.
type Message struct{ Role, Content string }

// Prompt returns the text that the assistant's next turn follows.
func (e *Encoder) Prompt(messages []Message) (string, error) {
	c := conversation{tools: jinja.None()}
	for _, m := range messages {
		c.turns = append(c.turns, newTurn(m.Role, m.Content))
	}
	closed, err := e.template.render(c)
	if err != nil {
		return "", err
	}
	if open, err := e.template.renderWith(c, true); err != nil || open != closed {
		return open, err
	}
	// The template ignores add_generation_prompt, yet may put a header before an answer. A space that ends the header
	// was part of the answer's first token in training.
	mark := unusedMarker(closed)
	c.turns = append(c.turns, newTurn(assistant, mark))
	answered, err := e.template.render(c)
	if header, _, found := strings.Cut(answered, mark); err == nil && found && strings.HasPrefix(header, closed) {
		return closed + strings.TrimRight(header[len(closed):], " "), nil
	}
	return closed, nil
}

// Endings returns the texts that end an assistant's turn, apart from the tokenizer's EOS unless the template uses it.
func (e *Encoder) Endings() []string { return slices.Clone(e.eot.texts) }
