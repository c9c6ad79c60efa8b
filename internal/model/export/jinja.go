package export

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var jinjaEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

var jinjaDialect = dialect{
	quote: func(text string) string { return `"` + jinjaEscapes.Replace(text) + `"` },
	gather: `{% set seen = namespace(system="", user="", answer="", answered=false) %}{% for message in messages %}` +
		`{% if message.role == "system" %}{% set seen.system = message.content %}` +
		`{% elif message.role == "user" %}{% set seen.user = message.content %}{% set seen.answer = "" %}` +
		`{% elif message.role == "assistant" %}{% set seen.answer = message.content %}{% set seen.answered = true %}` +
		`{% endif %}{% endfor %}`,
	system: "seen.system", user: "seen.user", answer: "seen.answer", answered: "seen.answered",
	loop: "{% for message in messages %}", endLoop: "{% endfor %}",
	content: "message.content", hasRole: `message.role == %q`, isFromEnd: "loop.revindex == %d",
	branch: "{%% if %s %%}%s{%% else %%}%s{%% endif %%}",
}

// jinja returns the chat template. A model that was not trained on conversations gets one that formats prompts as its
// rows were.
func (m *Model) jinja() (string, error) {
	prompts, err := learnPrompts(m.Prompt)
	switch {
	case err != nil:
		return "", err
	case m.Template != "":
		return withVariables(m.Template, m.Variables), nil
	}
	return jinjaDialect.template(prompts), nil
}

// withVariables returns a template that sets the variables itself, since llama.cpp would otherwise need them in each
// request.
func withVariables(template string, variables map[string]any) string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if identifier.MatchString(name) && strings.Contains(template, name) {
			fmt.Fprintf(&b, "{%% set %s = %s %%}", name, literal(variables[name]))
		}
	}
	if b.Len() > 0 {
		b.WriteString(`{{ "" }}`) // or the last tag would swallow a line feed that starts the template
	}
	return b.String() + template
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// literal spells a JSON value in Jinja.
func literal(value any) string {
	var items []string
	switch v := value.(type) {
	case nil:
		return "none"
	case string:
		return jinjaDialect.quote(v)
	case []any:
		for _, item := range v {
			items = append(items, literal(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			items = append(items, literal(key)+": "+literal(v[key]))
		}
		return "{ " + strings.Join(items, ", ") + " }"
	}
	return fmt.Sprint(value)
}
