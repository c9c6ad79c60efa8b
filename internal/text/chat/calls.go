package chat

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// readCalls adds the calls in a message's tool_calls.
func (t *turn) readCalls(field jinja.Value) error {
	calls, err := unquoted(field)
	switch {
	case err == nil && !calls.IsTruthy():
		return nil
	case err == nil && calls.IsDict():
		calls = listOf(calls)
	case err != nil || !calls.IsList():
		return errors.New("its tool_calls is not a list")
	}
	for _, call := range calls.AsList().Items {
		if err := t.addCall(call); err != nil {
			return err
		}
	}
	return nil
}

// addCall checks a call, and adds it with its arguments under that key.
func (t *turn) addCall(call jinja.Value) error {
	call, _ = unquoted(call) // What is not JSON has no name.
	function, number := functionOf(call), len(t.calls)+1
	if name := get(function, "name"); !name.IsString() || isBlank(name.AsString()) {
		return fmt.Errorf("tool call %d has no name", number)
	}
	key := firstFilled(function, "arguments", "parameters", "args", "input")
	arguments := get(function, key)
	if key != "arguments" {
		function = without(function, key)
	}
	// Arguments may have been encoded twice. Their JSON is kept as it is written, for templates that want it as text.
	for parsed := arguments; parsed.IsString(); {
		var err error
		arguments = parsed
		parsed, err = unquoted(parsed)
		if err != nil {
			return fmt.Errorf("the arguments of tool call %d are %w", number, err)
		}
		if parsed.IsNone() {
			arguments = parsed
		}
	}
	if arguments.IsNone() {
		arguments = jinja.NewDict()
	}
	t.calls = append(t.calls, withFunction(call, with(function, "arguments", arguments)))
	return nil
}

// addFunction adds a call that is written without OpenAI's wrapper and id, which some templates demand.
func (t *turn) addFunction(function jinja.Value) error {
	if !function.IsDict() {
		return fmt.Errorf("tool call %d has no name", len(t.calls)+1)
	}
	call := wrapped.of(function, true)
	if get(call, "id").IsNone() {
		call = with(call, "id", callID(t.number, len(t.calls)))
	}
	return t.addCall(call)
}

// callID returns nine letters and digits, as Mistral's templates demand.
func callID(message, index int) jinja.Value {
	return jinja.NewString(fmt.Sprintf("%c%04d%04d", 'c'+message/10000, message%10000, index))
}

// readOldCall adds the call in a message's function_call, which is OpenAI's older form.
func (t *turn) readOldCall(field jinja.Value) error {
	function, err := unquoted(field)
	switch {
	case err != nil:
		return fmt.Errorf("its function_call is %w", err)
	case function.IsDict() && !slices.ContainsFunc(function.AsDict().Keys, func(key string) bool {
		return filled(get(function, key))
	}):
		return nil // A table may fill in the keys that other messages have.
	}
	return t.addFunction(function)
}

// readCallPart adds the call in a part of a message: LLaMA-Factory's has its JSON for text.
func (t *turn) readCallPart(part jinja.Value, text string) (err error) {
	switch value := get(part, "value"); {
	case text != "":
		_, err = t.readSpeltCalls(jinja.NewString(text))
	case value.IsDict():
		err = t.addFunction(value)
	default:
		err = t.addFunction(without(part, "type"))
	}
	return err
}

var (
	callsStart = regexp.MustCompile("<tool_call>|(```(json)?\\s*)?(\\[\\s*)?\\{\\s*\"")
	callsGap   = regexp.MustCompile("^(\\s|</?tool_call>|```(json)?)*")
)

// readSpeltCalls adds the calls of ShareGPT's function_call turn, and returns the text before their JSON.
func (t *turn) readSpeltCalls(content jinja.Value) (before jinja.Value, err error) {
	values, before := []jinja.Value{content}, jinja.None()
	if content.IsString() {
		text, start := content.AsString(), 0
		if !jsontext.Value(text).IsValid() { // A call's arguments may quote the tags of reasoning.
			_, rest := cutThought(text)
			start = len(text) - len(rest)
			if at := callsStart.FindStringIndex(rest); at != nil {
				start += at[0]
			}
		}
		before = jinja.NewString(strings.TrimSpace(text[:start]))
		values, err = valuesIn([]byte(text[start:]))
	}
	for _, v := range values {
		for _, function := range listIn(v) {
			if err := t.addFunction(function); err != nil {
				return before, fmt.Errorf("not a call: %w", err)
			}
		}
	}
	if err == nil && len(t.calls) == 0 {
		err = errors.New("empty")
	}
	return before, err
}

// valuesIn returns the JSON values in a text, which may have the tags of calls around them.
func valuesIn(text []byte) (values []jinja.Value, err error) {
	for {
		text = text[len(callsGap.Find(text)):]
		if len(text) == 0 {
			return values, nil
		}
		d := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
		v, err := parseValue(d)
		if err != nil {
			return nil, invalidJSON(err)
		}
		values, text = append(values, v), text[d.InputOffset():]
	}
}
