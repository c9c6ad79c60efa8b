package chat

import (
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// An Exchange is a conversation, parted where the model starts to write.
type Exchange struct {
	IDs      []int32 // they end with the generation prompt
	Messages []byte  // a JSON list, in the form that the template was given
	Answer   string  // what the row goes on with, as the template writes it and without its ending; it may be empty
}

// EncodeColumn encodes the messages in one column of a row, which need no answer. A text is the user's message. If
// answered is set and the last message is the assistant's, that one is trained. No other is.
func (e *Encoder) EncodeColumn(text []byte, column string, answered bool) (Encoding, error) {
	r := e.reader
	row, err := parseRow(text, append(slices.Clip(r.columns), column))
	if err != nil {
		return Encoding{}, err
	}
	c := conversation{columns: []string{column}}
	c.turns, err = r.turnsIn(&c, r.asMessages(row, column), column, user)
	if err != nil {
		return Encoding{}, err
	}
	for i := range c.turns {
		c.turns[i].trained = answered && i == len(c.turns)-1 && c.turns[i].role == assistant
	}
	leftOut, err := r.complete(&c, row)
	if err != nil {
		return Encoding{}, err
	}
	return e.encode(c, leftOut)
}

// LastExchange parts a conversation before the last answer that it trains, or at its end if it trains none. It returns no
// ids if nothing comes before.
func (e *Encoder) LastExchange(whole Encoding) (q Exchange, _ error) {
	c := whole.shown
	var answer span
	for i := len(c.turns) - 1; i >= 0; i-- {
		t := &c.turns[i]
		at := slices.IndexFunc(whole.stretches, func(s stretch) bool { return s.turn == t })
		if t.role == assistant && t.trained && at >= 0 {
			c.turns, answer = c.turns[:i], whole.stretches[at].span
			break
		}
	}
	if len(c.turns) == 0 {
		return q, nil
	}
	in := e.style.dress(c, nil)
	prompt, err := e.template.prompt(in)
	if err != nil {
		return q, err
	}
	if strings.HasPrefix(whole.text[:answer.end], prompt) {
		answer.start = len(prompt)
	}
	ids, err := e.tokenizer.Append(nil, prompt)
	ids = ids[tokenizer.SpareBOS(e.tokenizer, ids):]
	return Exchange{ids, []byte(toJSON(listOf(in.messages...))), whole.text[answer.start:answer.end]}, err
}
