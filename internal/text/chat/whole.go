package chat

import (
	"errors"
	"fmt"
)

// Answered renders a JSON list of messages and then an answer, as transformers' apply_chat_template does. The messages go to
// the template as they are, so no text that a model may write is refused.
func (e *Encoder) Answered(messages []byte, answer string) (string, error) {
	list, err := parseJSON(messages)
	if err != nil {
		return "", fmt.Errorf("the prompt is %w", err)
	}
	if !list.IsList() {
		return "", errors.New("the prompt is not a list of messages")
	}
	return e.template.render(input{messages: list.AsList().Items}.then(assistant, answer))
}
