package dataset

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
)

// maxListedColumns keeps the error for a missing column to a line or two.
const maxListedColumns = 12

// missing returns the error for a column that the record lacks.
func (r *record) missing(name, remedy string) error {
	var found []string
	for _, c := range r.columns[:min(len(r.columns), maxListedColumns)] {
		found = append(found, fmt.Sprintf("%.40q", c.name))
	}
	if len(r.columns) > maxListedColumns {
		found = append(found, "...")
	}
	return fmt.Errorf("no column %q among [%s]; %s", name, strings.Join(found, ", "), remedy)
}

// hint returns the settings that would read the record. They never take an answer without its question.
func (c *converter) hint() string {
	asked, answered, given := c.meaning(question), c.meaning(answer), c.meaning(background)
	if asked == "" {
		asked, given = given, ""
	}
	switch talk := slices.IndexFunc(c.columns, func(k column) bool { return c.holdsMessages(string(k.name)) }); {
	case c.has("input_ids"):
		return "remove type, as the rows are pretokenized"
	case c.has("messages"), c.has("conversations"), c.holdsMessages(promptColumn) && c.has(completionColumn):
		return c.setType(ChatTemplate)
	case c.has("segments"):
		return c.setType(InputOutput)
	case c.isPair() && c.has("text"):
		return c.setType(Completion) + " with ignore_columns: [text], which joins prompt and completion"
	case c.isPair():
		return c.setType(Completion) + ", which joins prompt and completion"
	case c.find("instruction") != nil && c.find("output") != nil:
		return c.setType(Alpaca)
	case asked != "" && answered != "" && given != "":
		return fmt.Sprintf("set type: {field_instruction: %s, field_input: %s, field_output: %s}", asked, given, answered)
	case asked != "" && answered != "":
		return fmt.Sprintf("set type: {field_instruction: %s, field_output: %s}", asked, answered)
	case talk >= 0 && answered == "":
		return "set type: chat_template and field_messages: " + inYAML(string(c.columns[talk].name))
	case c.has("text") && answered != "":
		return fmt.Sprintf("set type: {field_instruction: text, field_output: %s}", answered)
	case c.has("text"):
		return c.setType(Completion)
	case len(c.columns) == 1 && c.columns[0].value.Kind() == '"':
		return "set type: completion and field: " + inYAML(string(c.columns[0].name))
	}
	const exchange = "for a question and its answer, set type: {field_instruction: COLUMN, field_output: COLUMN}"
	if asked+answered != "" {
		return exchange
	}
	return exchange + "; for a text that is whole in one column, set type: completion and field: COLUMN"
}

// setType advises a type that reads its usual columns.
func (c *converter) setType(name string) string {
	switch advice := "set type: " + name; {
	case name == Completion && c.source.textColumn() != "text":
		return advice + " without field"
	case name == ChatTemplate && c.source.Chat.FieldMessages != "":
		return advice + " without field_messages"
	default:
		return advice
	}
}

// meaning names the first column of text that has the meaning, if any does.
func (r *record) meaning(m meaning) string {
	for _, c := range r.columns {
		if meaningOf(c.name) == m && c.value.Kind() != '[' && c.value.Kind() != '{' {
			return inYAML(string(c.name))
		}
	}
	return ""
}

func (r *record) holdsMessages(name string) bool {
	if v := r.find(name); v.Kind() != '[' && !bytes.HasPrefix(v, []byte(`"[`)) {
		return false
	}
	var messages []struct {
		Role string `json:"role"`
		From string `json:"from"`
	}
	return json.Unmarshal(r.list(name), &messages) == nil && len(messages) > 0 && messages[0].Role+messages[0].From != ""
}
