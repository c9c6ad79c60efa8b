package dataset

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
)

// A meaning is what the name of a column says that it holds, or a set of those. Ids, sources and scores have none.
type meaning uint8

const (
	question meaning = 1 << iota
	answer
	background
	systemPrompt
	history
	reasoning
	tools
	media

	// besideExchange is what a question and its answer must not lack. Another answer is a variant or a grader's key.
	besideExchange = ^answer
)

var meanings = byName(map[meaning]string{
	question:     "instruction question prompt query problem",
	answer:       "output answer completion response solution",
	background:   "input context contexts passage passages documents choices options",
	systemPrompt: "system system_prompt system_message system_instruction",
	history:      "history chat_history conversation_history",
	reasoning: "reasoning reasoning_content reasoning_trace thinking think thought thoughts cot complex_cot " +
		"chain_of_thought rationale",
	tools: "tools functions tool_calls",
	media: "image images audio audios video videos pixel_values",
})

func byName(names map[meaning]string) map[string]meaning {
	meanings := map[string]meaning{}
	for m, list := range names {
		for name := range strings.FieldsSeq(list) {
			meanings[name] = m
		}
	}
	return meanings
}

// meaningOf disregards case and outer spaces, as [record.find] does.
func meaningOf(name []byte) meaning {
	var buffer [32]byte
	lower := buffer[:copy(buffer[:], bytes.TrimSpace(name))]
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return meanings[string(lower)]
}

// besideText returns what a plain text in that column must not lack. A document stands without the prompt that a model
// wrote it from, but an answer does not stand without its question.
func besideText(field string) meaning {
	if meaningOf([]byte(field)) == answer {
		return besideExchange
	}
	return answer | reasoning | media
}

// A reading is what a format made of a record.
type reading struct {
	prompt, answer string // the row's text
	asked          string // its question: a column that has this was made from the row, and adds nothing
}

func (r reading) lacks(text string) bool {
	return !strings.Contains(r.prompt, text) && !strings.Contains(r.answer, text)
}

// checkUnread refuses a record with a column, other than those that were read, which has one of the meanings and is not
// in the row's text.
func (c *converter) checkUnread(which meaning, r reading, read ...string) error {
	for _, column := range c.columns {
		if slices.ContainsFunc(read, column.is) {
			continue
		}
		m := meaningOf(column.name) & which
		if m == 0 || isBlank(column.value) {
			continue
		}
		parts := textsIn(column.value)
		if m == answer && column.value.Kind() == '0' { // Elsewhere a number is a count or an id.
			parts = []string{string(column.value)}
		}
		if m == reasoning && len(parts) == 1 && slices.Contains(switches, strings.ToLower(parts[0])) {
			continue
		}
		if m == question && r.asked != "" && strings.Contains(strings.Join(parts, ""), strings.TrimSpace(r.asked)) {
			continue
		}
		if m == media || slices.ContainsFunc(parts, r.lacks) {
			return c.refuseUnread(string(column.name), m)
		}
	}
	return nil
}

func (c *converter) refuseUnread(name string, m meaning) error {
	remedy := "join it to the text"
	key := map[meaning]string{background: "field_input", systemPrompt: "field_system", history: "field_history"}[m]
	switch {
	case m == media:
		remedy = "shoal trains on text alone, so use other data"
	case m == tools:
		remedy = "write the row as messages for type: chat_template"
	case m == reasoning:
		remedy = "put it at the start of the answer"
	case c.source.Type == Custom && key != "":
		remedy = fmt.Sprintf("set %s to it", key)
	case m == answer:
		remedy = c.hint()
	case meaningOf([]byte(c.source.Field)) == answer && !c.isPair():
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
var switches = strings.Fields("on off true false yes no low medium high")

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

// textsIn returns the strings in a value, without their outer spaces. It leaves out objects' keys and messages' roles.
func textsIn(v jsontext.Value) (texts []string) {
	d := jsontext.NewDecoder(bytes.NewBuffer(v), jsontext.AllowDuplicateNames(true))
	var key string
	for {
		token, err := d.ReadToken()
		if err != nil {
			return texts
		}
		switch within, length := d.StackIndex(d.StackDepth()); {
		case token.Kind() != '"':
		case within == '{' && length%2 == 1:
			key = token.String()
		case within != '{' || key != "role" && key != "from":
			texts = append(texts, strings.TrimSpace(token.String()))
		}
	}
}

// checkVerdict refuses a row of preference data whose answer the named column marks as bad.
func (c *converter) checkVerdict(name string) error {
	if c.find(name).Kind() != 'f' {
		return nil
	}
	return fmt.Errorf("column %q is false, which marks an answer to avoid, but it would be trained; "+
		"remove such rows, or %s", name, leaveOut(name))
}

// A namedColumn is one that a key of the config names.
type namedColumn struct{ key, column string }

// optionalColumns returns the columns that the config names and that a row may lack. Some row must have each, or its name
// is mistyped. The usual name is no mistake: configs often spell out the defaults.
func (s Source) optionalColumns() (named []namedColumn) {
	add := func(key, column, usual string) {
		if column != "" && column != usual {
			named = append(named, namedColumn{key, column})
		}
	}
	add("field_input", s.Custom.FieldInput, "input")
	add("field_system", s.Custom.FieldSystem, "system")
	add("field_history", s.Custom.FieldHistory, "history")
	add("field_tools", s.Chat.FieldTools, "tools")
	return named
}

// checkSeen fails unless seen has a bit set for each of the source's optional columns, and above those for each
// field of a message that the config names.
func (s Source) checkSeen(seen uint) error {
	for i, n := range s.optionalColumns() {
		if seen&(1<<i) == 0 {
			return fmt.Errorf("%s is %.40q, but no row has that column; correct the name, or remove the key", n.key, n.column)
		}
	}
	return s.Chat.CheckNamed(seen >> len(s.optionalColumns()))
}
