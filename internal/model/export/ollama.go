package export

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"unicode"

	"github.com/shoal/shoal/internal/text/chat"
)

// ModelfileHeader starts each Modelfile that shoal writes, and so tells it from one of the user's.
const ModelfileHeader = "# Written by shoal export."

// Modelfile returns Ollama's description of the model, for the folder of a GGUF with that name.
func (m *Model) Modelfile(ggufName string) (string, error) {
	text, err := m.goTemplate()
	if err != nil {
		return "", err
	}
	if !isValue(ggufName) {
		return "", fmt.Errorf("a Modelfile cannot name %q; choose a name without quotes or control characters", ggufName)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s Use it with: ollama create NAME -f THIS_FILE\nFROM \"./%s\"\nTEMPLATE \"\"\"%s\"\"\"\n",
		ModelfileHeader, ggufName, text)
	stops := slices.Clone(m.StopTexts)
	for _, id := range m.StopTokens {
		if m.Tokenizer.IsAdded(id) {
			stops = append(stops, m.Tokenizer.Token(id))
		}
	}
	for _, stop := range stops {
		if isValue(stop) {
			fmt.Fprintf(&b, "PARAMETER stop \"%s\"\n", stop)
		} else {
			m.Warning(fmt.Sprintf("a Modelfile cannot record that %q ends an answer; give it as a request's stop option", stop))
		}
	}
	return b.String(), nil
}

// isValue reports whether text can stand between quotes in a Modelfile, which has no escapes.
func isValue(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r == '"' || !unicode.IsPrint(r) })
}

var goDialect = dialect{
	quote:  func(text string) string { return strings.ReplaceAll(strconv.Quote(text), `\"`+`"`, `\x22"`) },
	system: "$.System", user: "$user", ifSystem: "{{ if $.System }}", otherwise: "{{ else }}", endIf: "{{ end }}",
}

// goTemplate returns the way of prompting in Ollama's language. It leaves out the BOS that Ollama adds.
func (m *Model) goTemplate() (string, error) {
	with, without, err := m.firstPrompts()
	if err != nil {
		return "", err
	}
	with, without = m.withoutBOS(with), m.withoutBOS(without)
	text, ok := m.conversationTemplate(with)
	if !ok {
		const latest = `{{ $user := "" }}{{ range .Messages }}{{ if eq .Role "user" }}{{ $user = .Content }}{{ end }}{{ end }}`
		text = latest + goDialect.either(with, without)
	}
	for _, messages := range [][]chat.Message{exchange(false, 1), exchange(true, 1), exchange(false, 3), exchange(true, 3)} {
		if want, err := m.Prompt(messages); err == nil && execute(text, messages) != m.withoutBOS(want) {
			m.Warning(fmt.Sprintf("the Modelfile's TEMPLATE differs from the chat template on a conversation of %d messages "+
				"that starts with the %s's; to use such conversations in Ollama, edit it", len(messages), messages[0].Role))
			break
		}
	}
	return text, nil
}

func (m *Model) withoutBOS(text string) string {
	if bos, ok := m.Tokenizer.BOS(); ok && m.AddsBOS {
		return strings.TrimPrefix(text, m.Tokenizer.Token(bos))
	}
	return text
}

// conversationTemplate reports false unless the prompt shows each turn once and in order.
func (m *Model) conversationTemplate(withSystem string) (string, bool) {
	text, err := m.Prompt(exchange(false, 2))
	if err != nil || !slices.Equal(marks.FindAllString(text, -1), []string{userMark, assistantMark, userMark}) {
		return "", false
	}
	around, d := marks.Split(m.withoutBOS(text), -1), goDialect
	opening, _, _ := strings.Cut(withSystem, userMark)
	return d.either(opening, around[0]) +
		`{{ range $i, $m := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}` +
		`{{ if eq .Role "user" }}{{ .Content }}` +
		`{{ if $last }}` + d.spell(around[3]) + `{{ else }}` + d.spell(around[1]) + `{{ end }}` +
		`{{ else if eq .Role "assistant" }}{{ .Content }}` +
		`{{ if not $last }}` + d.spell(around[2]) + `{{ end }}{{ end }}{{ end }}`, true
}

// execute fills in a template as Ollama does. It returns nothing if that fails.
func execute(text string, messages []chat.Message) string {
	values := map[string]any{"Messages": messages, "System": ""}
	if messages[0].Role == "system" {
		values["System"] = messages[0].Content
	}
	var b strings.Builder
	if t, err := template.New("").Parse(text); err != nil || t.Execute(&b, values) != nil {
		return ""
	}
	return b.String()
}
