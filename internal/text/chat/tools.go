package chat

import (
	"errors"
	"fmt"

	"github.com/ardanlabs/jinja"
)

// readTools returns a list of tools, or null if there are none. ShareGPT's bare functions are wrapped as OpenAI's are.
func readTools(column jinja.Value, wrap bool) (jinja.Value, error) {
	tools, err := unquoted(column)
	if err != nil || !tools.IsTruthy() {
		return jinja.None(), err
	}
	if !tools.IsList() {
		return tools, errors.New("not a list of tools")
	}
	items := tools.AsList().Items
	for i := range items {
		items[i], err = unquoted(items[i])
		if err != nil || !items[i].IsDict() {
			return tools, fmt.Errorf("a list whose item %d is not a JSON object", i+1)
		}
		if wrap && get(items[i], "function").IsNone() {
			items[i] = wrapFunction(items[i])
		}
	}
	return tools, nil
}

func wrapFunction(function jinja.Value) jinja.Value {
	return with(objectOf("type", jinja.NewString("function")), "function", function)
}

// functionOf returns the object with a call's name and arguments: the call itself, or in OpenAI's form its function.
func functionOf(call jinja.Value) jinja.Value {
	if function := get(call, "function"); function.IsDict() {
		return function
	}
	return call
}

// readCalls checks tool calls and parses arguments that are strings of JSON, which a template would quote again.
func readCalls(field jinja.Value) (jinja.Value, error) {
	calls, err := unquoted(field)
	if err == nil && !calls.IsTruthy() {
		return jinja.None(), nil
	}
	if err != nil || !calls.IsList() {
		return calls, errors.New("its tool_calls is not a list")
	}
	for i, call := range calls.AsList().Items {
		function := functionOf(call)
		if !get(function, "name").IsString() {
			return calls, fmt.Errorf("tool call %d has no name", i+1)
		}
		arguments, err := unquoted(get(function, "arguments"))
		if err != nil {
			return calls, fmt.Errorf("the arguments of tool call %d are %w", i+1, err)
		}
		if arguments.IsNone() {
			arguments = jinja.NewDict()
		}
		function.AsDict().Set("arguments", arguments)
	}
	return calls, nil
}

// shareGPTCalls returns the one or more calls in the text of a function_call turn.
func shareGPTCalls(text jinja.Value, message int) (jinja.Value, error) {
	calls, err := unquoted(text)
	switch {
	case err != nil:
		return calls, err
	case !calls.IsTruthy():
		return calls, errors.New("empty")
	case !calls.IsList():
		calls = listOf(calls)
	}
	for i, function := range calls.AsList().Items {
		calls.AsList().Items[i] = newCall(function, message, i)
	}
	return calls, nil
}

// newCall gives a call an id of nine letters and digits, as Mistral's templates demand.
func newCall(function jinja.Value, message, index int) jinja.Value {
	return with(wrapFunction(function), "id", jinja.NewString(fmt.Sprintf("c%04d%04d", message, index)))
}

// linkResults gives each tool result that has no id that of the call it answers, in order.
func linkResults(turns []turn) {
	var open []jinja.Value
	for _, t := range turns {
		if t.role() != tool {
			open = t.calls()
		} else if len(open) > 0 {
			if id := get(open[0], "id"); !id.IsNone() && get(t.message, "tool_call_id").IsNone() {
				t.message.AsDict().Set("tool_call_id", id)
			}
			open = open[1:]
		}
	}
}
