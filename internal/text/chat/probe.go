package chat

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// marker stands for a text whose place is sought. No filter that templates use changes it.
const marker = "7305918264073159"

// exchange returns a conversation of a question and what follows it.
func exchange(rest ...turn) conversation {
	return conversation{turns: append([]turn{newTurn(user, "?")}, rest...), tools: jinja.None()}
}

// toolExchange is an exchange with a tool on offer, without which some templates show no calls.
func toolExchange(rest ...turn) conversation {
	c := exchange(rest...)
	c.tools, _ = parseJSON([]byte(probeTools)) // The constant is valid.
	return c
}

const probeTools = `[{"type": "function", "function": {"name": "f", "description": "f", "parameters":
	{"type": "object", "properties": {"a": {"type": "string", "description": "a"}}, "required": ["a"]}}}]`

// callTurn returns a turn that calls a tool with the marker.
func callTurn(content jinja.Value) turn {
	arguments := objectOf("a", jinja.NewString(marker))
	call := newCall(with(objectOf("name", jinja.NewString("f")), "arguments", arguments), 0, 0)
	return turn{message: with(with(newTurn(assistant, "").message, "content", content), "tool_calls", listOf(call))}
}

// after returns what the template puts after the last marker in c, and whether it shows one.
func (t *template) after(c conversation) (string, bool) {
	text, err := t.render(c)
	_, tail, found := strings.CutLast(text, marker)
	return tail, err == nil && found
}

// abilities are what a template is seen to show beyond plain messages.
type abilities struct {
	parts       bool        // content as a list of parts
	toolCalls   bool        // tool_calls
	callContent jinja.Value // the content that it wants of a message with only calls
	toolRole    bool        // a message from a tool
}

func (t *template) abilities() abilities {
	var can abilities
	answer := newTurn(assistant, marker)
	plain, _ := t.render(exchange(answer))
	c := exchange(answer)
	for i, turn := range c.turns {
		part := with(objectOf("type", jinja.NewString("text")), "text", get(turn.message, "content"))
		c.turns[i].message = with(turn.message, "content", listOf(part))
	}
	inParts, _ := t.render(c)
	can.parts = inParts == plain

	caller := newTurn(assistant, "!")
	for _, content := range []jinja.Value{jinja.NewString(""), jinja.None()} {
		_, can.toolCalls = t.after(toolExchange(callTurn(content)))
		if can.toolCalls {
			can.callContent, caller = content, callTurn(content)
			break
		}
	}
	const result = "4826"
	c = toolExchange(caller, newTurn(tool, marker+result))
	linkResults(c.turns)
	tail, _ := t.after(c)
	can.toolRole = strings.HasPrefix(tail, result)
	return can
}

// findEndings returns the texts with which the template ends an assistant's turn.
func (e *Encoder) findEndings() (endings []string) {
	add := func(text string) {
		if text != "" && !slices.Contains(endings, text) {
			endings = append(endings, text)
		}
	}
	ending := func(c conversation) string {
		tail, _ := e.template.after(c)
		tail, _, _ = strings.Cut(strings.TrimLeftFunc(tail, unicode.IsSpace), "\n")
		if added := e.addedTokens(tail); len(added) > 0 {
			before, _, _ := strings.Cut(tail, added[0])
			tail = before + added[0]
		}
		return strings.TrimSpace(tail)
	}
	answer := newTurn(assistant, marker)
	add(ending(exchange(answer)))
	// Before the last turn there may be another ending. It is told from the next header by its ending a question too.
	question := conversation{turns: []turn{newTurn(user, marker)}, tools: jinja.None()}
	if early := ending(exchange(answer, newTurn(user, "?"))); early == ending(question) {
		add(early)
	}
	if can := e.reader.can; can.toolCalls {
		tail, _ := e.template.after(toolExchange(callTurn(can.callContent)))
		_, found := firstOf(tail, slices.Concat(endings, e.eos.texts))
		if added := e.addedTokens(tail); !found && len(added) > 0 {
			add(added[len(added)-1])
		}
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
