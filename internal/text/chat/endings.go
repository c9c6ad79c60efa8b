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
	add(ending(exchange(answer)))
	// Before the last turn there may be another ending. It is told from the next header by its ending a question too.
	question := conversation{turns: []turn{newTurn(user, marker)}}
	if early := ending(exchange(answer, newTurn(user, "?"))); early == ending(question) {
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
