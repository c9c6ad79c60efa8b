package chat

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// TRL's columns.
const (
	promptColumn     = "prompt"
	completionColumn = "completion"
	variablesColumn  = "chat_template_kwargs"
)

// Columns returns the columns of which a row must have one, and all that are read under one exact name.
func (o Options) Columns() (key, all []string) {
	key = []string{"messages", "conversations", promptColumn}
	if o.FieldMessages != "" {
		key = []string{o.FieldMessages}
	}
	return key, slices.Concat(key, []string{
		promptColumn, completionColumn, variablesColumn, cmp.Or(o.FieldTools, "tools"), "functions", string(documents),
	})
}

// parseRow reads the named columns of a row, and its system prompts.
func parseRow(text []byte, columns []string) (jinja.Value, error) {
	row, err := parseWhole(text, func(d *jsontext.Decoder) (jinja.Value, error) { return parseColumns(d, columns) })
	if err != nil {
		return row, fmt.Errorf("the row is %w", err)
	}
	if !row.IsDict() {
		return row, errors.New("the row is not a JSON object")
	}
	return row, nil
}

// parseColumns makes null of each column that cannot be part of a conversation, so it costs little and meets no limit.
func parseColumns(d *jsontext.Decoder, columns []string) (jinja.Value, error) {
	if d.PeekKind() != '{' {
		return parseValue(d)
	}
	row := jinja.NewDict()
	_, _ = d.ReadToken() // It is the brace.
	for {
		key, err := d.ReadToken()
		if err != nil || key.Kind() == '}' {
			return row, err
		}
		name, value := key.String(), jinja.None()
		if slices.Contains(columns, name) || MeaningOf(name) == SystemPrompt {
			value, err = parseValue(d)
		} else {
			err = d.SkipValue()
		}
		if err != nil {
			return row, err
		}
		row.AsDict().Set(name, value)
	}
}

// readColumns reads all of a row but its messages.
func (r *reader) readColumns(c *conversation, row jinja.Value) (err error) {
	for _, name := range row.AsDict().Keys {
		switch value := get(row, name); {
		case !filled(value) || slices.Contains(c.columns, name):
			continue
		case name == cmp.Or(r.FieldTools, "tools"):
			err = r.addTools(c, value, c.shareGPT)
		case name == "functions" && r.FieldTools == "":
			err = r.addTools(c, value, true)
		case name == variablesColumn:
			err = r.readVariables(c, value)
		case name == string(documents):
			c.documents = listIn(value)
		case MeaningOf(name) == SystemPrompt:
			err = r.addSystemTurn(c, name, value)
		default:
			continue
		}
		if err != nil {
			return fmt.Errorf("column %q is %w; correct it, or leave it out on purpose with ignore_columns: [%.40s]",
				name, err, name)
		}
		c.columns = append(c.columns, name)
	}
	return nil
}

// missed returns the meanings of the other columns that would be part of a conversation, and those of them that
// leave_out removes.
func (r *reader) missed(c *conversation) (missed, leftOut Meaning) {
	missed = Background | SystemPrompt | History | Reasoning | Tools | Media | MediaLink
	if r.FieldMessages == "" {
		missed |= Messages
	}
	// Beside a question and its answer, others are variants, or a grader's key.
	if !slices.ContainsFunc(c.original, func(t turn) bool { return t.role != assistant && t.role != system }) {
		missed |= Question
	}
	if c.original[len(c.original)-1].role == user {
		missed |= Answer
	}
	for _, name := range r.LeaveOut {
		leftOut |= kindMeanings[kind(name)]
	}
	return missed &^ leftOut, leftOut
}

var kindMeanings = map[kind]Meaning{toolList: Tools, reasoning: Reasoning, media: Media | MediaLink}

// refuse notes content that is not read. The row is refused unless its kind is to be left out.
func (c *conversation) refuse(k kind, format string, args ...any) {
	c.unread = append(c.unread, unread{k, fmt.Sprintf(format, args...)})
}

// listIn returns the items of a list or of its JSON, and any other value as the only item.
func listIn(v jinja.Value) []jinja.Value {
	if list, err := unquoted(v); err == nil && list.IsList() {
		return list.AsList().Items
	}
	return []jinja.Value{v}
}

// addSystemTurn opens the conversation with the system prompt in a column, unless it has that already.
func (r *reader) addSystemTurn(c *conversation, name string, value jinja.Value) error {
	if value.IsNumber() || value.IsBool() {
		return nil
	}
	t := newTurn(system, "")
	t.column, t.trained = name, r.trains(t.speaker)
	if err := r.readContent(c, &t, value); err != nil {
		return fmt.Errorf("not a system prompt: %w", err)
	}
	switch opening := &c.turns[0]; {
	case opening.role == user && strings.HasPrefix(opening.text, strings.TrimSpace(t.text)+"\n"):
		// The row was made for a model that has no system role.
	case opening.role != system:
		c.turns = slices.Insert(c.turns, 0, t)
	case opening.isEmpty():
		*opening = t
	case !r.DropSystemMessage && !r.leaves(systemMessages) && !says(c.turns[:1], jinja.NewString(t.text)):
		return errors.New("not the system message that opens the conversation, so it would be lost")
	}
	return nil
}

// readVariables reads a row's own variables for the template. A table has nulls for those that only other rows set.
func (r *reader) readVariables(c *conversation, column jinja.Value) error {
	variables, err := unquoted(column)
	if err != nil || !variables.IsDict() {
		return cmp.Or(err, fmt.Errorf("not an object, such as %s", `{"enable_thinking": false}`))
	}
	c.variables = keywords{}
	for _, name := range variables.AsDict().Keys {
		value := get(variables, name)
		switch {
		case value.IsNone():
		case name == "tools":
			err = cmp.Or(err, r.addTools(c, value, false))
		case name == string(documents) && filled(value):
			c.documents = listIn(value)
		default:
			c.variables[name] = value
			// A variable is a switch, which a template may ignore, unless its name says that it is part of the prompt.
			isContent := strings.HasSuffix(name, "tools") || strings.Contains(name, "instruction") ||
				strings.Contains(name, "prompt") || strings.Contains(name, system)
			if isContent && len(textsIn(value)) > 0 && !strings.Contains(r.template.source, name) {
				c.refuse(otherFields, "the chat template does not read %.40q in %q", name, variablesColumn)
			}
		}
	}
	return err
}
