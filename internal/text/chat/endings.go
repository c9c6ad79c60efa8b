package chat

import (
	"slices"
	"strings"
	"unicode"
)

// after returns what the template puts after the last marker in a probe, if it shows one.
func (e *Encoder) after(c conversation) string {
	_, tail, _ := strings.CutLast(prober{e.template, *e.style}.try(c), marker)
	return tail
}

// findEndings returns the texts with which the template ends an assistant's turn.
func (e *Encoder) findEndings() (endings []string) {
	add := func(text string) {
		if text != "" && !slices.Contains(endings, text) {
			endings = append(endings, text)
		}
	}
	ending := func(c conversation) string {
		tail, _, _ := strings.Cut(strings.TrimLeftFunc(e.after(c), unicode.IsSpace), "\n")
		if added := e.addedTokens(tail); len(added) > 0 {
			before, _, _ := strings.Cut(tail, added[0])
			tail = before + added[0]
		}
		return strings.TrimSpace(tail)
	}
	answer := newTurn(assistant, marker)
	last, early := ending(exchange(answer)), ending(exchange(answer, newTurn(user, "?")))
	if last == "" && e.isAddedToken(early) { // As in GLM, the model ends its turn by writing the header of the next.
		add(early)
		header := strings.TrimPrefix(e.after(toolExchange(callTurn(), newTurn(tool, "!"))), e.closing)
		if added := e.addedTokens(header); len(added) > 0 {
			add(added[0])
		}
		return endings
	}
	add(last)
	// Before the last turn there may be another ending. It is told from the next header by its ending a question too.
	if early == ending(conversation{turns: []turn{newTurn(user, marker)}}) {
		add(early)
	}
	_, found := firstOf(e.closing, slices.Concat(endings, e.eos.texts))
	if added := e.addedTokens(e.closing); !found && len(added) > 0 {
		add(added[len(added)-1])
	}
	return endings
}

// addedTokens returns the added tokens in a template's own text, apart from those that are white space.
func (e *Encoder) addedTokens(text string) (tokens []string) {
	ids, _ := e.tokenizer.Append(nil, text) // If it fails here, it will again on the first row.
	for _, id := range ids {
		if token := e.tokenizer.Token(id); e.tokenizer.IsAdded(id) && strings.TrimSpace(token) != "" {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

func (e *Encoder) isAddedToken(text string) bool {
	return slices.Equal(e.addedTokens(text), []string{text})
}

// Endings returns the texts that end an assistant's turn, apart from the tokenizer's EOS unless the template uses it. One
// that also parts the reasoning from the answer, as gpt-oss's <|end|> does, is left out: the model must go on after it.
func (e *Encoder) Endings() []string {
	const said = "5140"
	answer := newTurn(assistant, said)
	answer.thought.text = marker
	between, _, found := strings.Cut(e.after(exchange(answer)), said)
	return slices.DeleteFunc(slices.Clone(e.eot.texts), func(text string) bool { return found && strings.Contains(between, text) })
}
