package export

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// A model's way of prompting is learnt by giving it messages whose contents are marks, and seeing what surrounds them.
const systemMark, userMark, assistantMark = "shoalSystemMark", "shoalUserMark", "shoalAssistantMark"

var marks = regexp.MustCompile(systemMark + "|" + userMark + "|" + assistantMark)

// exchange returns a conversation with that many questions, of which the last awaits its answer.
func exchange(withSystem bool, questions int) (messages []chat.Message) {
	if withSystem {
		messages = append(messages, chat.Message{Role: "system", Content: systemMark})
	}
	for range questions {
		messages = append(messages, chat.Message{Role: "user", Content: userMark},
			chat.Message{Role: "assistant", Content: assistantMark})
	}
	return messages[:len(messages)-1]
}

// A dialect is a language of templates.
type dialect struct {
	quote                      func(text string) string
	system, user               string // the expressions for the system prompt and the latest question
	ifSystem, otherwise, endIf string
}

// spell returns the template that gives text, with the messages in place of its marks. Text is always quoted, so none
// of it can be taken for code.
func (d dialect) spell(text string) string {
	var b strings.Builder
	found := marks.FindAllString(text, -1)
	for i, literal := range marks.Split(text, -1) {
		if literal != "" {
			fmt.Fprintf(&b, "{{ %s }}", d.quote(literal))
		}
		if i < len(found) {
			fmt.Fprintf(&b, "{{ %s }}", map[string]string{systemMark: d.system, userMark: d.user}[found[i]])
		}
	}
	return b.String()
}

// either spells one text if there is a system prompt, and otherwise the other. The first is empty if there can be none.
func (d dialect) either(with, without string) string {
	if with == "" {
		return d.spell(without)
	}
	return d.ifSystem + d.spell(with) + d.otherwise + d.spell(without) + d.endIf
}

// firstPrompts returns the prompts for one question, with a system prompt if the model takes one, and without.
func (m *Model) firstPrompts() (with, without string, err error) {
	with, _ = m.Prompt(exchange(true, 1))
	without, err = m.Prompt(exchange(false, 1))
	return with, without, err
}

// jinja returns the chat template. A model that was not trained on conversations gets one that shows it the latest
// question as its rows did.
func (m *Model) jinja() (string, error) {
	with, without, err := m.firstPrompts()
	if m.Template != "" || err != nil {
		return m.Template, err
	}
	escapes := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`)
	d := dialect{
		quote:  func(text string) string { return `"` + escapes.Replace(text) + `"` },
		system: "latest.system", user: "latest.user",
		ifSystem: "{% if latest.system %}", otherwise: "{% else %}", endIf: "{% endif %}",
	}
	const gather = `{% set latest = namespace(system="", user="", answer="") %}{% for message in messages %}` +
		`{% if message.role == "system" %}{% set latest.system = message.content %}` +
		`{% elif message.role == "user" %}{% set latest.user = message.content %}{% set latest.answer = "" %}` +
		`{% elif message.role == "assistant" %}{% set latest.answer = message.content %}{% endif %}{% endfor %}`
	return gather + d.either(with, without) + "{{ latest.answer }}", nil
}
