package chat

import "strings"

// A Message is a turn of plain text.
type Message struct{ Role, Content string }

// Prompt returns the text that the assistant's next turn follows.
func (e *Encoder) Prompt(messages []Message) (string, error) {
	var in input
	for _, m := range messages {
		in = in.then(m.Role, m.Content)
	}
	return e.template.prompt(in)
}

func (t *template) prompt(in input) (string, error) {
	closed, err := t.render(in)
	if err != nil {
		return "", err
	}
	prompted := in
	prompted.prompted = true
	if open, err := t.render(prompted); err != nil || open != closed {
		return open, err
	}
	// The template ignores add_generation_prompt, yet may put a header before an answer. A space that ends the header
	// was part of the answer's first token in training.
	mark := unusedNonce(closed)
	answered, err := t.render(in.then(assistant, mark))
	if header, _, found := strings.Cut(answered, mark); err == nil && found && strings.HasPrefix(header, closed) {
		return closed + strings.TrimRight(header[len(closed):], " "), nil
	}
	return closed, nil
}
