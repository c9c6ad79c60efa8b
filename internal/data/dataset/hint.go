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
	case c.preferenceHint() != "":
		return c.preferenceHint()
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

// preferenceHint returns the settings for a record that has what another objective reads, or else nothing.
func (c *converter) preferenceHint() (advice string) {
	var usual AnswerFormat
	switch label := c.find("label").Kind(); {
	case c.hasAny(usual.chosen()) && c.hasAny(usual.rejected()):
		advice = "set rl: dpo, since the rows are pairs of a chosen and a rejected answer"
	case c.has(stepsColumn) && c.has(stepLabelsColumn):
		advice = "set process_reward_model: true, since the rows are steps with labels"
	case c.has("kto_tag"), c.has(completionColumn) && (label == 't' || label == 'f'):
		advice = "set rl: kto, since the rows are answers that are marked as good or bad"
	default:
		return ""
	}
	if c.source.Type != "" && c.source.Type != ChatTemplate {
		return "remove type and " + advice
	}
	return advice
}

// orPreferenceHint adds that advice to an error, for a record whose conversation has its answers elsewhere.
func (c *converter) orPreferenceHint(err error) error {
	if advice := c.preferenceHint(); advice != "" {
		return fmt.Errorf("%w; or %s", err, advice)
	}
	return err
}

// answersHint is for a record that lacks the answers or the label that the objective needs.
func (c *converter) answersHint() string {
	const naming = "name other columns with "
	switch advice := c.preferenceHint(); {
	case advice != "" && c.source.Answers.FieldChosen+c.source.Answers.FieldRejected+c.source.Answers.FieldLabel == "":
		return advice
	case c.spec.Kind == Verdicts:
		return "each row needs an answer and a label that is true or false; " + naming + "type: {field_completion: COLUMN, field_label: COLUMN}"
	}
	return "each row needs a chosen and a rejected answer; " + naming + "field_chosen and field_rejected"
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
