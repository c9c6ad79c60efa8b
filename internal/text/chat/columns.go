package chat

import (
	"cmp"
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
	verdictColumn    = "label"
)

var systemColumns = []string{system, "system_prompt", "system_message"}

// Columns returns the columns of which a row must have one, and every column that is read.
func (o Options) Columns() (key, all []string) {
	key = []string{"messages", "conversations", promptColumn}
	if o.FieldMessages != "" {
		key = []string{o.FieldMessages}
	}
	all = slices.Concat(key, systemColumns, []string{promptColumn, completionColumn, variablesColumn, verdictColumn,
		cmp.Or(o.FieldTools, "tools"), "functions", string(documents)})
	slices.Sort(all)
	return key, slices.Compact(all)
}

// readColumns reads all of a row but its messages, which came from the columns in read.
func (r *reader) readColumns(c *conversation, row jinja.Value, read []string) (err error) {
	paired := len(read) > 1
	for _, name := range row.AsDict().Keys {
		value := get(row, name)
		switch {
		case slices.Contains(read, name):
		case name == verdictColumn && paired && value.IsBool() && !value.AsBool():
			err = errors.New("false, which marks an answer to avoid, but it would be trained; remove such rows" + orIgnore(name))
		case !filled(value):
		case name == cmp.Or(r.FieldTools, "tools"):
			err = r.addTools(c, value, c.shareGPT)
		case name == "functions" && r.FieldTools == "":
			err = r.addTools(c, value, true)
		case name == variablesColumn:
			err = r.readVariables(c, value)
		case name == string(documents):
			c.documents = listIn(value)
		case slices.Contains(systemColumns, name):
			err = r.addSystemTurn(c, name, value)
		}
		if err != nil {
			return fmt.Errorf("column %q is %w", name, err)
		}
	}
	for _, name := range row.AsDict().Keys {
		if value := get(row, name); filled(value) && !slices.Contains(read, name) {
			err = cmp.Or(err, r.checkUnread(c, row, name))
		}
	}
	return err
}

// orIgnore is the end of an error that says how to do without a column.
func orIgnore(name string) string {
	return fmt.Sprintf(", or leave it out on purpose with ignore_columns: [%.40s]", name)
}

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
	case opening.role != system:
		c.turns = slices.Insert(c.turns, 0, t)
	case opening.isEmpty():
		*opening = t
	case !r.DropSystemMessage && !r.leaves(systemMessages) && !says(c.turns[:1], jinja.NewString(t.text)):
		return errors.New("not the system message that opens the conversation, so it would be lost; join the two" +
			orIgnore(name))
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

// checkUnread refuses a column whose name says that it is part of the conversation, unless the messages hold its text.
func (r *reader) checkUnread(c *conversation, row jinja.Value, name string) error {
	value := get(row, name)
	needed := false
	switch folded := fold(name); folded {
	case "history", "chat_history", "conversation_history", "context", "contexts", "document", "passage", "passages":
		needed = true
	case "answer", "output", "response", "solution": // Beside another answer it is a variant, or a grader's key.
		needed = c.turns[len(c.turns)-1].role == user
	case "reasoning", "reasoning_content", "thinking": // One word is a switch, such as "off".
		needed = value.IsString() && strings.Contains(strings.TrimSpace(value.AsString()), " ")
	case "messages", "conversations", "conversation", "dialog", "dialogue", "chat", promptColumn, completionColumn:
		list := listOf(listIn(value)...)
		if r.FieldMessages == "" && r.isMessageList(list) && !says(c.turns, r.contents(list)) {
			return fmt.Errorf("column %.40q holds a second conversation; choose one with field_messages%s", name, orIgnore(name))
		}
	case "tools", "functions":
		if r.FieldTools != "" && !row.AsDict().Has(r.FieldTools) && len(listIn(value)) > 0 {
			return fmt.Errorf("field_tools is %.40q, which the row lacks, so column %.40q would be lost; correct field_tools%s",
				r.FieldTools, name, orIgnore(name))
		}
	default:
		if isMedia(folded) && holdsMedia(value) {
			c.refuse(media, "column %.40q would be lost, as images and audio are not supported", name)
		}
	}
	if needed && !says(c.turns, listOf(listIn(value)...)) {
		return fmt.Errorf("column %.40q would be lost, as the messages lack its text; add it to them%s", name, orIgnore(name))
	}
	return nil
}

// contents returns what some messages say, without the notes about them.
func (r *reader) contents(messages jinja.Value) jinja.Value {
	var contents []jinja.Value
	for _, message := range messages.AsList().Items {
		contents = append(contents, get(message, r.contentKey(message)))
	}
	return listOf(contents...)
}

// isMedia reports whether the folded name of a column, a field or a type of part is that of a picture or a sound.
func isMedia(name string) bool {
	name = strings.TrimSuffix(strings.TrimPrefix(name, "input_"), "s")
	for _, suffix := range []string{"_url", "_path", "_file", "_base64"} {
		name = strings.TrimSuffix(name, suffix)
	}
	return name == "image" || name == "img" || name == "audio" || name == "video" || name == "pixel_value"
}

// holdsMedia reports whether such a column or field has any, and is not a count, a flag or an empty list in a CSV file.
func holdsMedia(v jinja.Value) bool {
	return !v.IsNumber() && !v.IsBool() && slices.ContainsFunc(listIn(v), filled)
}
