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

// usualContext is the context length that Ollama takes on most machines. It cuts a longer prompt without an error.
const usualContext = 4096

// Modelfile returns Ollama's description of the model, for the folder of a GGUF with that name.
func (t *Translation) Modelfile(ggufName string) (string, error) {
	m := t.model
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
	if length := min(m.TrainedLength, t.architecture.Context); length > usualContext {
		fmt.Fprintf(&b, "PARAMETER num_ctx %d\n", length)
	}
	b.WriteString(m.samplingParameters())
	return b.String(), nil
}

// isValue reports whether text can stand between quotes in a Modelfile, which has no escapes.
func isValue(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r == '"' || !unicode.IsPrint(r) })
}

var goDialect = dialect{
	quote: func(text string) string { return strings.ReplaceAll(strconv.Quote(text), `\"`+`"`, `\x22"`) },
	gather: `{{ $user := "" }}{{ $answer := "" }}{{ $answered := false }}{{ range .Messages }}` +
		`{{ if eq .Role "user" }}{{ $user = .Content }}{{ $answer = "" }}` +
		`{{ else if eq .Role "assistant" }}{{ $answer = .Content }}{{ $answered = true }}{{ end }}{{ end }}`,
	system: "$.System", user: "$user", answer: "$answer", answered: "$answered",
	loop: "{{ range $i, $m := .Messages }}", endLoop: "{{ end }}",
	content: ".Content", hasRole: "eq .Role %q", isFromEnd: "eq (len (slice $.Messages $i)) %d",
	branch: "{{ if %s }}%s{{ else }}%s{{ end }}",
}

// goTemplate returns the way of prompting in Ollama's language.
func (m *Model) goTemplate() (string, error) {
	prompts, err := learnPrompts(m.promptWithoutBOS)
	if err != nil {
		return "", err
	}
	text := goDialect.template(prompts)
	for _, questions := range []int{1, 2, 4} {
		for _, messages := range [][]chat.Message{exchange(false, questions), exchange(true, questions)} {
			if want, err := m.promptWithoutBOS(messages); err == nil && execute(text, messages) != want {
				m.Warning(fmt.Sprintf("the Modelfile's TEMPLATE differs from the chat template on a conversation of %d messages "+
					"that starts with the %s's; to use such conversations in Ollama, edit it", len(messages), messages[0].Role))
				return text, nil
			}
		}
	}
	return text, nil
}

// promptWithoutBOS leaves out the BOS that Ollama adds.
func (m *Model) promptWithoutBOS(messages []chat.Message) (string, error) {
	text, err := m.Prompt(messages)
	if m.AddsBOS {
		text = strings.TrimPrefix(text, m.Tokenizer.Token(m.BOS))
	}
	return text, err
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
