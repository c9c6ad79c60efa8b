package chat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"
)

// maxMessages bounds a conversation.
const maxMessages = 2048

// The roles that templates know.
const (
	system    = "system"
	user      = "user"
	assistant = "assistant"
	tool      = "tool"
)

// functionCall is ShareGPT's role for an assistant turn whose text is a tool call in JSON.
const functionCall = "function_call"

// A conversation is a row in the form that templates expect.
type conversation struct {
	turns []turn
	tools jinja.Value // a list, or null
}

// A turn is one message.
type turn struct {
	message jinja.Value
	number  int // its place in the row, from 1
	trained bool
}

func newTurn(role, content string) turn {
	return turn{message: with(objectOf("role", jinja.NewString(role)), "content", jinja.NewString(content))}
}

func (t turn) role() string { return get(t.message, "role").AsString() }

func (t turn) calls() []jinja.Value {
	if calls := get(t.message, "tool_calls"); calls.IsList() {
		return calls.AsList().Items
	}
	return nil
}

// A reader reads rows in the forms of OpenAI and ShareGPT.
type reader struct {
	*Options
	can   abilities
	roles map[string]string // by their names in the data
}

func newReader(options *Options, can abilities) *reader {
	r := &reader{Options: options, can: can, roles: map[string]string{
		"human": user, "gpt": assistant, functionCall: assistant, "observation": tool,
	}}
	if !can.toolRole {
		r.roles["observation"] = user
	}
	for _, role := range sortedKeys(options.Roles) {
		for _, name := range options.Roles[role] {
			r.roles[name] = role
		}
	}
	return r
}

func (r *reader) read(text []byte) (conversation, error) {
	var c conversation
	row, err := parseJSON(text)
	if err != nil {
		return c, fmt.Errorf("the row is %w", err)
	}
	messages, err := r.messages(row)
	if err != nil {
		return c, err
	}
	for i, message := range messages {
		t, err := r.turn(message, i+1)
		if err != nil {
			return c, fmt.Errorf("message %d: %w", i+1, err)
		}
		c.turns = append(c.turns, t)
	}
	r.setSystemTurn(&c, get(row, system))
	if len(c.turns) == 0 {
		return c, errors.New("the row has only a system message, which drop_system_message drops")
	}
	shareGPT := !get(messages[0], "from").IsNone()
	if shareGPT {
		linkResults(c.turns)
	}
	field := cmp.Or(r.FieldTools, "tools")
	c.tools, err = readTools(get(row, field), shareGPT)
	if err != nil {
		return c, fmt.Errorf("%q is %w", field, err)
	}
	return c, nil
}

// messages returns a row's messages, of which there is at least one.
func (r *reader) messages(row jinja.Value) ([]jinja.Value, error) {
	if !row.IsDict() {
		return nil, errors.New("the row is not a JSON object")
	}
	field := cmp.Or(r.FieldMessages, firstKey(row, "messages", "conversations"))
	list, err := unquoted(get(row, field))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%q is text but %w", field, err)
	case list.IsNone():
		return nil, fmt.Errorf("the row has no %q; set field_messages to one of %.40q", field, fewKeys(row))
	case !list.IsList() || list.AsList().Len() == 0:
		return nil, fmt.Errorf("%q is not a list of one or more messages", field)
	case list.AsList().Len() > maxMessages:
		return nil, fmt.Errorf("%q has more than the limit of %d messages; split the row", field, maxMessages)
	}
	return list.AsList().Items, nil
}

// firstKey returns the first of keys that has a value, or else the first of all.
func firstKey(object jinja.Value, keys ...string) string {
	return keys[max(slices.IndexFunc(keys, func(key string) bool { return !get(object, key).IsNone() }), 0)]
}

// fewKeys returns as many of an object's keys as suit an error message.
func fewKeys(object jinja.Value) []string {
	keys := object.AsDict().Keys
	return keys[:min(len(keys), 8)]
}

// setSystemTurn drops the opening system message, or adds one from the row's system column.
func (r *reader) setSystemTurn(c *conversation, column jinja.Value) {
	switch present := c.turns[0].role() == system; {
	case r.DropSystemMessage && present:
		c.turns = c.turns[1:]
	case !r.DropSystemMessage && !present && column.IsString() && column.IsTruthy():
		t := newTurn(system, column.AsString())
		t.trained = r.trains(system)
		c.turns = slices.Insert(c.turns, 0, t)
	}
}

func (r *reader) trains(role string) bool {
	if r.RolesToTrain == nil {
		return r.TrainOnInputs || role == assistant
	}
	return r.TrainOnInputs || slices.ContainsFunc(r.RolesToTrain, func(name string) bool {
		return name == role || r.roles[name] == role
	})
}

func (r *reader) turn(raw jinja.Value, number int) (t turn, err error) {
	if !raw.IsDict() {
		return t, errors.New("it is not an object with a role and content")
	}
	roleKey := cmp.Or(r.PropertyMappings["role"], firstKey(raw, "role", "from"))
	contentKey := cmp.Or(r.PropertyMappings["content"], firstKey(raw, "content", "value"))
	name := get(raw, roleKey)
	if !name.IsString() || !name.IsTruthy() {
		return t, fmt.Errorf("it has no %q; set role in message_property_mappings to one of %.40q", roleKey, fewKeys(raw))
	}
	role := cmp.Or(r.roles[name.AsString()], name.AsString())
	t = newTurn(role, "")
	t.trained, err = r.flag(raw, role)
	if err != nil {
		return t, err
	}
	t.number = number
	message := t.message.AsDict()
	r.copyOtherKeys(message, raw, roleKey, contentKey)

	content, calls := get(raw, contentKey), get(t.message, "tool_calls")
	if name.AsString() == functionCall && r.can.toolCalls {
		calls, err = shareGPTCalls(content, number)
		if err != nil {
			return t, fmt.Errorf("the function_call is %w", err)
		}
		content = jinja.None()
	}
	calls, err = readCalls(calls)
	if err != nil {
		return t, err
	}
	switch hasCalls := calls.IsTruthy(); {
	case hasCalls && !r.can.toolCalls:
		return t, errors.New("it has tool_calls, which the chat template would leave out; " +
			"set chat_template to one that shows them, such as qwen_25")
	case hasCalls:
		message.Set("tool_calls", calls)
	case !raw.AsDict().Has(contentKey):
		return t, fmt.Errorf("it has no %q; set content in message_property_mappings to one of %.40q",
			contentKey, fewKeys(raw))
	default:
		t.message = without(t.message, "tool_calls")
	}
	content, err = r.content(content, t)
	if err == nil {
		t.message.AsDict().Set("content", content)
	}
	return t, err
}

// flag returns whether a message is trained: as it says itself, or else as its role does.
func (r *reader) flag(raw jinja.Value, role string) (bool, error) {
	key := cmp.Or(r.FieldTraining, "weight")
	switch flag := get(raw, key); {
	case flag.IsNone():
		return r.trains(role), nil
	case flag.Equals(jinja.NewInt(0)) || flag.Equals(jinja.NewInt(1)):
		return flag.IsTruthy(), nil
	}
	return false, fmt.Errorf("%q says whether it is trained, and must be true, false, 1 or 0", key)
}

// copyOtherKeys copies all but role and content, under their mapped names. It leaves out nulls, which tables put where
// a message lacks a key that others have.
func (r *reader) copyOtherKeys(message *jinja.Dict, raw jinja.Value, roleKey, contentKey string) {
	set := func(target, source string) {
		if value := get(raw, source); !value.IsNone() && target != "role" && target != "content" {
			message.Set(target, value)
		}
	}
	for _, key := range raw.AsDict().Keys {
		if key != roleKey && key != contentKey {
			set(key, key)
		}
	}
	for _, target := range sortedKeys(r.PropertyMappings) {
		set(target, r.PropertyMappings[target])
	}
}

// content returns a turn's content in a form that the template shows.
func (r *reader) content(v jinja.Value, t turn) (jinja.Value, error) {
	switch {
	case len(t.calls()) > 0 && !v.IsTruthy():
		return r.can.callContent, nil
	case v.IsNone():
		return jinja.NewString(""), nil
	case v.IsString():
		return v, nil
	}
	text, ok := joinParts(v)
	switch {
	case ok && r.can.parts && v.IsTruthy() && get(v.AsList().Get(0), "type").IsString():
		return v, nil
	case ok:
		return jinja.NewString(text), nil
	case t.role() == tool: // A tool may return any value.
		return v, nil
	}
	return v, errors.New("its content is neither text nor a list of text parts; images and audio are not supported")
}

// joinParts returns the text of a list of text parts.
func joinParts(parts jinja.Value) (text string, ok bool) {
	if !parts.IsList() {
		return "", false
	}
	var joined []byte
	for _, part := range parts.AsList().Items {
		part = get(part, "text")
		if !part.IsString() {
			return "", false
		}
		joined = append(joined, part.AsString()...)
	}
	return string(joined), true
}
