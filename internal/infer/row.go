package infer

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/text/chat"
)

// A Prompt is a row in tokens.
type Prompt struct {
	IDs   []int32
	Calls *chat.Calls // reads the calls in an answer, if the row offers tools
}

// EncodeRow returns the prompt of a JSON object with messages. A row that is asked as trained may instead have one text, or
// the columns of the model's data set. It fails if the model would not see all of the row's question.
func (f *Format) EncodeRow(row []byte, how chat.Asking) (p Prompt, err error) {
	var columns map[string]jsontext.Value
	if err := json.Unmarshal(row, &columns, jsontext.AllowDuplicateNames(true)); err != nil {
		return p, fmt.Errorf("the row is not a JSON object: %w", err)
	}
	if how.AsTrained {
		if q, found, err := f.rows.ReadQuestion(row); found || err != nil {
			if err == nil {
				p.IDs, err = f.encodeInput(f.rows.Prompt(q, f.eos()))
			}
			return p, err
		}
	}
	names := f.QuestionColumns()
	at := slices.IndexFunc(names, func(name string) bool { return isGiven(columns[name]) })
	if at < 0 {
		return p, fmt.Errorf("the row has no question; give it one of the columns %s", strings.Join(names, ", "))
	}
	if f.Template == nil {
		p.IDs, err = f.encodePlainly(columns, names[at], how.AsTrained)
		return p, err
	}
	how.Column = names[at]
	q, err := f.Template.Ask(row, how)
	if err != nil {
		return p, err
	}
	if q.HasTools && q.Calls == nil && !how.AsTrained {
		return p, errors.New("the chat template lists tools, but shoal cannot tell from it how the model writes calls; " +
			"leave out the tools, or use another chat_template")
	}
	p.Calls = q.Calls
	p.IDs, err = f.encodeRendered(q.Text)
	return p, err
}

// QuestionColumns returns the columns that may hold a row's question, of which the first that a row has is used.
func (f *Format) QuestionColumns() (names []string) {
	s, instruction := f.rows, ""
	if s.Type == dataset.Alpaca || s.Type == dataset.Custom {
		instruction = cmp.Or(s.Custom.FieldInstruction, "instruction")
	}
	for _, name := range []string{
		s.Chat.FieldMessages, s.Answers.FieldPrompt, s.Answers.UsualPrompt, s.Field, instruction,
		"messages", "conversations", "prompt", "text",
	} {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func isGiven(column jsontext.Value) bool {
	return !slices.Contains([]string{"", "null", `""`, "[]"}, string(column))
}

// encodePlainly encodes the question in a column, for a model that has no chat template.
func (f *Format) encodePlainly(columns map[string]jsontext.Value, name string, dropAnswer bool) ([]int32, error) {
	if isGiven(columns["tools"]) {
		return nil, errors.New("the model has no chat template, so it cannot be given tools; leave them out")
	}
	var messages []chat.Message
	for _, c := range [][2]string{{"system", systemRole}, {name, userRole}} {
		if !isGiven(columns[c[0]]) {
			continue
		}
		more, err := plainMessages(columns[c[0]], c[1])
		if err != nil {
			return nil, fmt.Errorf("%.40q %w", c[0], err)
		}
		messages = append(messages, more...)
	}
	if last := len(messages) - 1; dropAnswer && messages[last].Role == assistantRole {
		messages = messages[:last]
	}
	text, err := f.Text(messages)
	if err != nil {
		return nil, err
	}
	for i, m := range messages {
		if !strings.Contains(text, m.Content) {
			return nil, fmt.Errorf("the model would not see message %d, as it has no chat template and was not trained on "+
				"such conversations; send only the question, or set chat_template", i+1)
		}
	}
	return f.encodeInput(text)
}

// plainMessages reads messages that have only text. A text by itself is one message of that role.
func plainMessages(column jsontext.Value, role string) (messages []chat.Message, _ error) {
	var text string
	if json.Unmarshal(column, &text) == nil {
		return []chat.Message{{Role: role, Content: text}}, nil
	}
	var list []struct {
		Role    string         `json:"role"`
		Content jsontext.Value `json:"content"`
		Calls   jsontext.Value `json:"tool_calls"`
	}
	if json.Unmarshal(column, &list) != nil || len(list) == 0 {
		return nil, errors.New("is neither a text nor a list of messages")
	}
	for i, m := range list {
		text, ok := chat.TextOf(m.Content)
		if !ok || isGiven(m.Calls) {
			return nil, fmt.Errorf("has more than text in message %d, which a model with no chat template cannot be given", i+1)
		}
		if m.Role == "developer" {
			m.Role = systemRole
		}
		messages = append(messages, chat.Message{Role: m.Role, Content: text})
	}
	return messages, nil
}
