package chat

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ardanlabs/jinja"
)

// schemaKey is Anthropic's name for a tool's parameters.
const schemaKey = "input_schema"

// A toolDetail is something that a template should show of a tool besides its name.
type toolDetail struct {
	name  string
	probe string // the JSON of a function that has the marker there
	isIn  func(function jinja.Value) bool
}

var toolDetails = []toolDetail{
	{"description", probeFunction("f", marker, "a", "a"), isDescribed},
	{"parameters", probeFunction("f", "f", marker, "a"), func(f jinja.Value) bool { return len(parametersOf(f)) > 0 }},
	{"parameters' descriptions", probeFunction("f", "f", "a", marker), func(f jinja.Value) bool {
		return slices.ContainsFunc(parametersOf(f), isDescribed)
	}},
}

func isDescribed(object jinja.Value) bool { return filled(get(object, "description")) }

func parametersOf(function jinja.Value) []jinja.Value {
	properties := get(get(function, "parameters"), "properties")
	if !properties.IsDict() {
		return nil
	}
	return slices.Collect(maps.Values(properties.AsDict().Data))
}

// addTools adds the tools in a column. If wrap is set, bare functions are wrapped as OpenAI's tools are.
func (r *reader) addTools(c *conversation, column jinja.Value, wrap bool) error {
	tools, err := unquoted(column)
	switch {
	case err != nil || !tools.IsTruthy():
		return err
	case tools.IsDict():
		tools = listOf(tools)
	case !tools.IsList():
		return errors.New("not a list of tools")
	}
	earlier := c.tools
	for i, item := range tools.AsList().Items {
		item, err = unquoted(item)
		if err != nil || !item.IsDict() {
			return fmt.Errorf("a list whose item %d is not a JSON object", i+1)
		}
		if schema := get(item, schemaKey); !schema.IsNone() && !r.style.inputSchema {
			item = with(without(item, schemaKey), "parameters", schema)
		}
		item = r.style.toolShape.of(item, wrap)
		if !slices.ContainsFunc(earlier, func(other jinja.Value) bool { return functionOf(other).Equals(functionOf(item)) }) {
			c.tools = append(c.tools, item)
		}
	}
	return nil
}

// A shape says whether a template wants the name of a tool or a call under the key function, as OpenAI has it.
type shape int

const (
	eitherShape shape = iota
	wrapped
	bare
)

// of returns a tool or a call in the shape. wrap says what to do if either will do.
func (s shape) of(object jinja.Value, wrap bool) jinja.Value {
	isWrapped, id := get(object, "function").IsDict(), get(object, "id")
	switch {
	case isWrapped && s == bare:
		object = functionOf(object)
	case !isWrapped && (s == wrapped || s == eitherShape && wrap):
		object = wrapFunction(without(object, "id"))
	default:
		return object
	}
	if id.IsNone() {
		return object
	}
	return with(object, "id", id)
}

func wrapFunction(function jinja.Value) jinja.Value {
	return with(objectOf("type", jinja.NewString("function")), "function", function)
}

// functionOf returns the object with the name of a tool or a call: that itself, or in OpenAI's form its function.
func functionOf(object jinja.Value) jinja.Value {
	if function := get(object, "function"); function.IsDict() {
		return function
	}
	return object
}

// withFunction returns a copy of a tool or a call with another function.
func withFunction(object, function jinja.Value) jinja.Value {
	if get(object, "function").IsDict() {
		return with(object, "function", function)
	}
	return function
}

// settleCalls gives calls the form that the template reads, and each result without an id that of the call it answers.
func (s *style) settleCalls(turns []turn) {
	var open []jinja.Value
	for i := range turns {
		t := &turns[i]
		for k, call := range t.calls {
			t.calls[k] = s.settleCall(call, callID(i+1, k))
		}
		if t.role != tool {
			open = t.calls
		} else if len(open) > 0 {
			if id := get(open[0], "id"); !id.IsNone() && t.field("tool_call_id").IsNone() {
				t.fields = append(t.fields, field{key: "tool_call_id", value: id})
			}
			open = open[1:]
		}
		if !t.value.IsUndefined() && !s.resultValues {
			t.text, t.value = toJSON(t.value), jinja.Undefined()
		}
	}
}

func (s *style) settleCall(call, id jinja.Value) jinja.Value {
	function := functionOf(call)
	arguments := get(function, "arguments")
	if !s.textArguments {
		arguments, _ = unquoted(arguments) // The reader has checked it.
	} else if !arguments.IsString() {
		arguments = jinja.NewString(toJSON(arguments))
	}
	call = s.callShape.of(withFunction(call, with(function, "arguments", arguments)), false)
	if s.needsType && get(call, "type").IsNone() {
		call = with(call, "type", jinja.NewString("function"))
	}
	if s.needsID && get(call, "id").IsNone() {
		call = with(call, "id", id)
	}
	return call
}
