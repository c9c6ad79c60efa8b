package chat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"
)

// maxMessages bounds a conversation.
const maxMessages = 1 << 15

// A reader reads rows in the forms of OpenAI, Anthropic, TRL, ShareGPT and LLaMA-Factory.
type reader struct {
	*Options
	template *template
	style    *style
	roles    map[string]string   // the config's, by their names in the data
	targets  map[string][]string // the names that the config gives a message's field, by its name in the data
	named    []namedField
	columns  []string // those that it may read, besides system prompts
}

func newReader(options *Options, t *template, s *style) (*reader, error) {
	r := &reader{Options: options, template: t, style: s, named: options.namedFields()}
	_, r.columns = options.Columns()
	r.roles, r.targets = map[string]string{}, map[string][]string{}
	for _, target := range sortedKeys(options.PropertyMappings) {
		if source := options.PropertyMappings[target]; target != "role" && target != "content" {
			r.targets[source] = append(r.targets[source], target)
		}
	}
	for _, role := range sortedKeys(options.Roles) {
		for _, name := range options.Roles[role] {
			r.roles[name], r.roles[fold(name)] = role, cmp.Or(r.roles[fold(name)], role)
		}
	}
	for _, name := range options.LeaveOut {
		if !slices.Contains(kinds, kind(name)) {
			return nil, fmt.Errorf("leave_out has %.40q, but may hold only %q", name, Kinds())
		}
	}
	return r, nil
}

func (r *reader) leaves(k kind) bool { return slices.Contains(r.LeaveOut, string(k)) }

// read returns the conversation in a row, and names what the settings left out of it.
func (r *reader) read(text []byte) (c conversation, leftOut []string, err error) {
	row, err := parseRow(text, r.columns)
	if err != nil {
		return c, nil, err
	}
	c.columns, err = r.readTurns(&c, row)
	if err != nil {
		return c, nil, err
	}
	leftOut, err = r.complete(&c, row)
	return c, leftOut, err
}

// complete adds the rest of a row to a conversation that has its turns, and applies the settings.
func (r *reader) complete(c *conversation, row jinja.Value) (leftOut []string, _ error) {
	if err := r.readColumns(c, row); err != nil {
		return nil, err
	}
	c.original = c.turns
	r.style.settleCalls(c.turns)
	dropped := r.DropSystemMessage && c.turns[0].role == system
	if dropped {
		c.turns = c.turns[1:]
	}
	for _, k := range kinds {
		if r.leaves(k) && c.leaveOut(k) || k == systemMessages && dropped {
			leftOut = append(leftOut, k.String())
		}
	}
	if len(c.unread) > 0 {
		return nil, fmt.Errorf("%s; to train without that, %s", c.unread[0].fault, leaveOutAdvice(c.unread[0].kind))
	}
	if len(c.turns) == 0 {
		return nil, errors.New("the row has only messages that drop_system_message or leave_out drops")
	}
	for i := range c.turns {
		r.style.settleThought(&c.turns[i])
	}
	return leftOut, nil
}

// readTurns reads a row's messages, of which there is at least one. It returns the columns that they came from.
func (r *reader) readTurns(c *conversation, row jinja.Value) (read []string, err error) {
	name := cmp.Or(r.FieldMessages, firstFilled(row, "messages", "conversations", promptColumn))
	hasPrompt := filled(get(row, promptColumn))
	role := "" // that of a plain text in the column
	if name == promptColumn {
		role = user
	} else if hasPrompt && name != "messages" && name != "conversations" {
		role = assistant
	}
	c.turns, err = r.turnsIn(c, row, name, role)
	if err != nil {
		return nil, err
	}
	// A conversation that lacks its question or its answer has that in TRL's other column.
	prompt, completion, other := c.turns, c.turns, ""
	asked := slices.ContainsFunc(c.turns, func(t turn) bool { return t.role != assistant && t.role != tool })
	answered := name != promptColumn && c.turns[len(c.turns)-1].role != user
	switch {
	case name != promptColumn && !asked && hasPrompt:
		other = promptColumn
		prompt, err = r.turnsIn(c, row, other, user)
	case name != completionColumn && !answered && !get(row, completionColumn).IsNone():
		other = completionColumn
		completion, err = r.turnsIn(c, row, other, assistant)
	case name == promptColumn && r.FieldMessages == "":
		return nil, fmt.Errorf("the row has a %q but no %q; set field_messages to the one of %.40q that has the answer",
			promptColumn, completionColumn, fewKeys(row))
	default:
		return []string{name}, nil
	}
	for i := range prompt { // As in TRL, even the assistant's turns in a prompt are masked.
		prompt[i].trained = prompt[i].trained && r.TrainOnInputs
	}
	c.turns = slices.Concat(prompt, completion)
	return []string{name, other}, err
}

// turnsIn returns the one or more turns in a column. Given a role, it takes a plain text for a turn of that role.
func (r *reader) turnsIn(c *conversation, row jinja.Value, name, role string) ([]turn, error) {
	column := get(row, name)
	list, err := unquoted(column)
	switch {
	case role != "" && column.IsString() && (err != nil || !r.isMessageList(list)):
		t := newTurn(role, column.AsString())
		t.column, t.trained = name, r.trains(t.speaker)
		t.findThought()
		return []turn{t}, nil
	case role != "" && list.IsDict():
		list = listOf(list)
	case err != nil:
		return nil, fmt.Errorf("%q is text but %w", name, err)
	case list.IsNone():
		return nil, fmt.Errorf("the row has no %q; set field_messages to one of %.40q", name, fewKeys(row))
	case !list.IsList() || list.AsList().Len() == 0:
		return nil, fmt.Errorf("%q is not a list of one or more messages", name)
	case list.AsList().Len() > maxMessages:
		return nil, fmt.Errorf("%q has more than the limit of %d messages; split the row", name, maxMessages)
	}
	messages := list.AsList().Items
	if role == "" { // The row has no other column of messages.
		name = ""
	}
	turns, err := r.readMessages(c, messages, name)
	if err != nil {
		return nil, err
	}
	c.shareGPT = c.shareGPT || !get(messages[0], "from").IsNone()
	return turns, r.findNamed(c, messages)
}

func (r *reader) isMessageList(v jinja.Value) bool {
	if !v.IsList() || v.AsList().Len() == 0 {
		return false
	}
	first := v.AsList().Get(0)
	return get(first, r.roleKey(first)).IsString()
}

// filled reports whether a value holds anything.
func filled(v jinja.Value) bool { return v.IsTruthy() && (!v.IsString() || !isBlank(v.AsString())) }

// firstFilled returns the first of keys that holds anything, or else that is not null, or else the first of all.
func firstFilled(object jinja.Value, keys ...string) string {
	i := slices.IndexFunc(keys, func(key string) bool { return filled(get(object, key)) })
	if i < 0 {
		i = slices.IndexFunc(keys, func(key string) bool { return !get(object, key).IsNone() })
	}
	return keys[max(i, 0)]
}

// fewKeys returns as many of an object's keys as suit an error message.
func fewKeys(object jinja.Value) []string {
	keys := object.AsDict().Keys
	return keys[:min(len(keys), 8)]
}
