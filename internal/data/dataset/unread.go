package dataset

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// besideExchange is what a question and its answer must not lack. Another answer is a variant or a grader's key.
const besideExchange = ^chat.Answer

// besideText returns what a plain text in that column must not lack. A document stands without the prompt that a model
// wrote it from, but an answer does not stand without its question.
func besideText(field string) chat.Meaning {
	if chat.MeaningOf(field) == chat.Answer {
		return besideExchange
	}
	return chat.Answer | chat.Reasoning | chat.Media
}

// A reading is what a format made of a record.
type reading struct {
	columns []string               // those that it read
	has     func(text string) bool // reports whether the row has a text
	asked   string                 // the row's question: a column that has this was made from the row, and adds nothing
}

// holding returns the has of a reading whose row is made of some texts.
func holding(texts ...string) func(string) bool {
	return func(part string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
	}
}

// checkUnread refuses a record with a column that has one of the meanings, and that the row lacks.
func (c *converter) checkUnread(which chat.Meaning, r reading) error {
	for _, column := range c.columns {
		if c.isLost(column, which, r) {
			return c.refuseUnread(string(column.name), c.meaningOf(column))
		}
	}
	return nil
}

// meaningOf goes by a column's name. Only a list of messages is a conversation, and TRL's columns may be one.
func (r *record) meaningOf(c column) chat.Meaning {
	m := chat.MeaningOf(string(c.name))
	if (m == chat.Messages || c.is(promptColumn) || c.is(completionColumn)) && r.holdsMessages(string(c.name)) {
		return chat.Messages
	}
	return m &^ chat.Messages
}

// isLost reports whether a column has one of the meanings, and content that a reading lacks.
func (c *converter) isLost(column column, which chat.Meaning, r reading) bool {
	if slices.ContainsFunc(r.columns, column.is) {
		return false
	}
	m, kind := c.meaningOf(column)&which, column.value.Kind()
	switch {
	case m == chat.Media && kind == '{': // It may be empty, as the bytes in a Parquet file are not read.
		return true
	case m == 0 || isBlank(column.value):
		return false
	case kind == '0': // Unless it is an answer, a number is a count or an id.
		return m == chat.Answer && !r.has(string(column.value))
	case m == chat.Media:
		return true
	}
	texts := chat.TextsIn(c.list(string(column.name)))
	switch {
	case m == chat.Reasoning && len(texts) == 1 && slices.Contains(switches, strings.ToLower(texts[0])):
		return false
	case m&(chat.Question|chat.Messages) != 0 && r.asked != "" && holding(texts...)(strings.TrimSpace(r.asked)):
		return false
	}
	return slices.ContainsFunc(texts, func(text string) bool { return !r.has(text) })
}

// customKeys are the keys of a custom format that name its optional columns.
var customKeys = map[chat.Meaning]string{
	chat.Background: "field_input", chat.SystemPrompt: "field_system", chat.History: "field_history",
}

func (c *converter) refuseUnread(name string, m chat.Meaning) error {
	remedy := "join it to the text"
	switch {
	case m == chat.Media || m == chat.MediaLink:
		remedy = "shoal trains on text alone, so use other data"
	case m == chat.Messages && c.isChat:
		remedy = "choose one conversation with field_messages"
	case m == chat.Messages:
		remedy = "give the conversations a data set of type: chat_template"
	case m == chat.Answer && c.preferenceHint() != "":
		remedy = c.preferenceHint()
	case c.isChat:
		remedy = "add it to the messages"
	case c.spec.Kind != Texts:
		remedy = "join it to the prompt or the answers"
	case m == chat.Tools:
		remedy = "write the row as messages for type: chat_template"
	case m == chat.Reasoning:
		remedy = "put it at the start of the answer"
	case c.source.Type == Custom && customKeys[m] != "":
		remedy = fmt.Sprintf("set %s to it", customKeys[m])
	case m == chat.Answer:
		remedy = c.hint()
	case chat.MeaningOf(c.source.Field) == chat.Answer && !c.isPair():
		return fmt.Errorf("column %.40q would be lost, and the answers trained without it; %s", name, c.hint())
	}
	for _, n := range c.named {
		if c.find(n.column) == nil {
			remedy = fmt.Sprintf("%s is %.40q, which the row lacks; %s", n.key, n.column, remedy)
		}
	}
	return fmt.Errorf("column %.40q would be lost, as the format has no place for it; %s, or %s", name, remedy, leaveOut(name))
}

// leaveOut is the advice that does without a column.
func leaveOut(name string) string {
	return fmt.Sprintf("leave it out on purpose with ignore_columns: [%s]", inYAML(name))
}

// inYAML spells the name of a column for a config.
func inYAML(name string) string {
	if len(name) > 40 || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return fmt.Sprintf("%.40q", name)
	}
	return name
}

// switches are the words with which a column such as reasoning tells how a row was made, and holds none of it.
var switches = strings.Fields("on off enabled disabled auto true false yes no minimal low medium high")

// nothings are the ways in which a table's cell says that it is empty.
var nothings = []string{"", "[]", "{}", "null", "none", "nan", "n/a"}

// isBlank reports whether a value has no content.
func isBlank(v jsontext.Value) bool {
	const longest = 16
	switch v.Kind() {
	case '"':
		if len(v) > longest {
			return false
		}
		text, _ := jsontext.AppendUnquote(nil, v) // The decoder has checked it.
		return slices.Contains(nothings, strings.ToLower(string(bytes.TrimSpace(text))))
	case '[', '{':
		return len(bytes.TrimSpace(v[1:len(v)-1])) == 0
	}
	return v.Kind() != '0'
}

// checkVerdict refuses a row of preference data whose answer one of the named columns marks as bad.
func (c *converter) checkVerdict(names ...string) error {
	for _, name := range names {
		if c.find(name).Kind() == 'f' {
			return fmt.Errorf("column %q is false, which marks an answer to avoid, but it would be trained; "+
				"set rl: kto to learn from both kinds, remove such rows, or %s", name, leaveOut(name))
		}
	}
	return nil
}
