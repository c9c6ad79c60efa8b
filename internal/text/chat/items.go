package chat

import (
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"
)

// reasoningItem is the type under which OpenAI's Responses API lists reasoning, as an item of its own.
const reasoningItem = "reasoning"

// readMessages returns the turns in a list of messages. column names the list, if the row may have another.
//
// One message is not always one turn. Anthropic puts the results of tools within a user's message, and OpenAI's Responses
// API spreads an answer over several items.
func (r *reader) readMessages(c *conversation, messages []jinja.Value, column string) ([]turn, error) {
	turns := make([]turn, 0, len(messages))
	previous := "" // the type of the item before
	for i, item := range messages {
		itemType := r.itemType(item)
		for _, message := range r.splitResults(r.asMessage(item, itemType)) {
			turns = append(turns, turn{number: i + 1, column: column})
			last := len(turns) - 1
			if err := r.readMessage(c, &turns[last], message); err != nil {
				return nil, fmt.Errorf("%s: %w", turns[last].place(), err)
			}
			if last > 0 && (itemType == functionCall || previous == reasoningItem) && turns[last-1].absorb(&turns[last]) {
				turns = turns[:last]
			}
		}
		previous = itemType
	}
	return turns, nil
}

// itemType returns the type of an item that has one in place of a role.
func (r *reader) itemType(item jinja.Value) string {
	if !get(item, r.roleKey(item)).IsNone() {
		return ""
	}
	return partType(item)
}

// asMessage returns an item of the Responses API as a message, and anything else as it is.
func (r *reader) asMessage(item jinja.Value, itemType string) jinja.Value {
	switch itemType {
	case functionCall:
		function := with(objectOf("name", get(item, "name")), "arguments", get(item, "arguments"))
		call := with(wrapFunction(function), "id", get(item, "call_id"))
		return with(r.recast(without(item, "name", "arguments"), assistant, jinja.None()), "tool_calls", listOf(call))
	case "function_call_output":
		return with(r.recast(without(item, "output"), tool, get(item, "output")), "tool_call_id", get(item, "call_id"))
	case reasoningItem: // Its encrypted form is no text to learn.
		text := get(item, firstFilled(item, "content", "summary"))
		return with(r.recast(without(item, "summary", "encrypted_content"), assistant, jinja.None()), reasoningItem, text)
	}
	return item
}

// recast returns a copy of a message with another role and content.
func (r *reader) recast(message jinja.Value, role string, content jinja.Value) jinja.Value {
	return with(with(message, r.roleKey(message), jinja.NewString(role)), r.contentKey(message), content)
}

// splitResults returns a tool's message for each result that opens a message's parts, and then the rest of the message.
func (r *reader) splitResults(message jinja.Value) (messages []jinja.Value) {
	var parts []jinja.Value
	if content := get(message, r.contentKey(message)); content.IsList() {
		parts = content.AsList().Items
	}
	for len(parts) > 0 && partType(parts[0]) == "tool_result" {
		part := parts[0]
		result := r.recast(message, tool, get(part, firstFilled(part, "content", "output", "result", "text", "value")))
		messages, parts = append(messages, with(result, "tool_call_id", get(part, "tool_use_id"))), parts[1:]
	}
	switch {
	case len(messages) == 0:
		return []jinja.Value{message}
	case len(parts) > 0:
		return append(messages, with(message, r.contentKey(message), listOf(parts...)))
	}
	return messages
}

// absorb adds the next turn to this one, and reports whether it could: both must be answers that are trained alike.
func (t *turn) absorb(next *turn) bool {
	if t.role != assistant || next.role != assistant || t.trained != next.trained {
		return false
	}
	if !isBlank(next.thought.text) {
		t.thought = thought{text: paragraphs(t.thought.text, next.thought.text)}
	}
	if !isBlank(next.text) {
		t.text, t.parts = paragraphs(t.text, next.text), nil
	}
	t.calls = append(t.calls, next.calls...)
	t.fields = append(t.fields, slices.DeleteFunc(next.fields, func(f field) bool { return !f.meant })...)
	return true
}
