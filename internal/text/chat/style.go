package chat

import (
	"slices"

	"github.com/ardanlabs/jinja"
)

// A style is the form in which a template reads a conversation.
type style struct {
	parts     bool // it reads content as a list of parts too
	developer bool // it has a role of that name

	reasoningKey       string // the field in which it looks for reasoning
	reasoningPart      bool   // it looks for that in a part of the content
	reasoningNeedsCall bool   // it does so only in a turn with calls
	readsInline        bool   // it does the same with reasoning between tags
	textIsReasoning    bool   // it takes the text beside a call for reasoning

	calls                bool // it shows tool_calls
	nullBesideCalls      bool // it does so only if the content is null
	textArguments        bool // it wants their arguments as a string of JSON
	needsID, needsType   bool
	callShape, toolShape shape

	hiddenDetails []toolDetail // what it does not show of a tool
	inputSchema   bool         // it shows parameters under Anthropic's name for them

	resultRole   string // the role of a tool's result, if it shows one
	resultValues bool   // it shows a result that is not text
}

// dress returns a conversation as the template is given it, with marks around its pieces if m is not nil.
func (s *style) dress(c conversation, m *marking) input {
	in := input{messages: make([]jinja.Value, len(c.turns)), variables: c.variables}
	for i := range c.turns {
		in.messages[i] = s.message(&c.turns[i], m)
	}
	if m == nil {
		in.tools, in.documents = c.tools, c.documents
		return in
	}
	for _, tool := range c.tools {
		function := functionOf(tool)
		if name := get(function, "name"); name.IsString() {
			function = with(function, "name", m.value(piece{kind: toolList, whole: function}, name))
			tool = withFunction(tool, function)
		} else {
			tool = m.longest(piece{kind: toolList, whole: tool}, tool)
		}
		in.tools = append(in.tools, tool)
	}
	for _, document := range c.documents {
		in.documents = append(in.documents, m.longest(piece{kind: documents, whole: document}, document))
	}
	return in
}

func (s *style) message(t *turn, m *marking) jinja.Value {
	message := jinja.NewDict()
	message.AsDict().Keys = make([]string, 0, 2)
	set := message.AsDict().Set
	set("role", jinja.NewString(t.label))
	set("content", s.content(t, m))
	for _, f := range t.fields {
		if f.meant {
			f.value = m.longest(piece{turn: t, kind: otherFields, key: f.key}, f.value)
		}
		if f.key != "content" {
			set(f.key, f.value)
		}
	}
	if s.reasoningKey != "" && !t.thought.isInline() && !isBlank(t.thought.text) {
		set(s.reasoningKey, jinja.NewString(markedThought(t, m)))
	}
	if len(t.calls) > 0 {
		set("tool_calls", markedCalls(t, m))
	}
	return message
}

func (s *style) content(t *turn, m *marking) jinja.Value {
	p := piece{turn: t, kind: t.kind(), isText: true}
	switch {
	case !t.value.IsUndefined():
		return m.value(piece{turn: t, kind: toolResults}, t.value)
	case t.thought.isInline():
		return jinja.NewString(t.thought.before + markedThought(t, m) + t.thought.after + m.text(p, t.text))
	case s.reasoningPart && !isBlank(t.thought.text):
		return listOf(newPart("thinking", markedThought(t, m)), newPart("text", m.text(p, t.text)))
	case len(t.calls) > 0 && s.nullBesideCalls && isBlank(t.text):
		return jinja.None()
	case s.parts && len(t.parts) > 0 && t.text != "":
		parts := make([]jinja.Value, len(t.parts))
		for i, text := range t.parts {
			parts[i] = newPart("text", m.text(p, text))
		}
		return listOf(parts...)
	}
	return jinja.NewString(m.text(p, t.text))
}

func newPart(kind, text string) jinja.Value {
	return with(objectOf("type", jinja.NewString(kind)), kind, jinja.NewString(text))
}

func markedThought(t *turn, m *marking) string {
	return m.text(piece{turn: t, kind: reasoning}, t.thought.text)
}

func markedCalls(t *turn, m *marking) jinja.Value {
	if m == nil {
		return listOf(t.calls...)
	}
	calls := slices.Clone(t.calls)
	for i, call := range calls {
		function := without(functionOf(call))
		for _, key := range []string{"name", "arguments"} {
			p := piece{turn: t, kind: toolCalls, key: key, number: i + 1}
			function.AsDict().Set(key, m.value(p, get(function, key)))
		}
		calls[i] = withFunction(call, function)
	}
	return listOf(calls...)
}
