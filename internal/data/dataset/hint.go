package dataset

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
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
	asked, answered, given := c.meaning(chat.Question), c.meaning(chat.Answer), c.meaning(chat.Background)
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
	case asked != "" && answered != "":
		return c.customType(asked, given, answered)
	case talk >= 0 && answered == "":
		return "set type: chat_template and field_messages: " + inYAML(string(c.columns[talk].name))
	case c.has("text") && answered != "":
		return c.customType("text", "", answered)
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

// customType advises a custom format for the named columns, of which given may be empty, and for any system prompt.
func (c *converter) customType(asked, given, answered string) string {
	keys := []string{"field_instruction: " + asked}
	if given != "" {
		keys = append(keys, "field_input: "+given)
	}
	keys = append(keys, "field_output: "+answered)
	if system := c.meaning(chat.SystemPrompt); system != "" {
		keys = append(keys, "field_system: "+system, `system_format: "{system}\n\n"`)
	}
	return "set type: {" + strings.Join(keys, ", ") + "}"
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

// meaning names the column of text that has the meaning, if any does. Of several it takes the longest, as a solution is
// beside its final answer.
func (r *record) meaning(m chat.Meaning) (name string) {
	longest := 0
	for _, c := range r.columns {
		if r.meaningOf(c) == m && c.value.Kind() != '[' && c.value.Kind() != '{' && len(c.value) > longest {
			name, longest = inYAML(string(c.name)), len(c.value)
		}
	}
	return name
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
