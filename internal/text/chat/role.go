package chat

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

// The roles that templates know.
const (
	system    = "system"
	user      = "user"
	assistant = "assistant"
	tool      = "tool"
)

const (
	developer    = "developer"     // OpenAI's other name for the system
	functionCall = "function_call" // ShareGPT's role for an assistant turn whose text is a tool call in JSON
	observation  = "observation"   // ShareGPT's role for a tool's result
)

// resultRoles are the names of a tool's turn, in rows and in templates.
var resultRoles = []string{
	tool, "ipython", observation, "function", "environment",
	"function_response", "function_result", "tool_response", "tool_result", "tool_results", "tool_output",
}

// usualRole returns the role that a name usually stands for, or "".
func usualRole(name string) string {
	name = fold(name)
	switch name {
	case user, "human", "prompter":
		return user
	case assistant, "gpt", "model", "bot", "ai", "chatbot", "chatgpt":
		return assistant
	case system, developer:
		return system
	case functionCall, "tool_call", "tool_calls":
		return functionCall
	}
	if slices.Contains(resultRoles, name) {
		return tool
	}
	return ""
}

var separators = strings.NewReplacer(" ", "_", "-", "_")

// fold returns the spelling by which names are compared.
func fold(name string) string { return separators.Replace(strings.ToLower(strings.TrimSpace(name))) }

// A speaker is who wrote a turn.
type speaker struct {
	role  string // one of the four, if it is one of them
	label string // what the template calls it
}

// speaker returns who a row means by a name, and whether the turn's text spells tool calls.
func (r *reader) speaker(name string) (s speaker, calls bool, err error) {
	usual := usualRole(name)
	declared := cmp.Or(r.roles[name], r.roles[fold(name)])
	switch {
	case usualRole(declared) == functionCall || declared == "" && usual == functionCall:
		return speaker{assistant, assistant}, true, nil
	case declared != "":
		s = speaker{cmp.Or(usualRole(declared), declared), declared}
		return s, usual == functionCall && s.role == assistant, nil
	case usual == tool && r.style.resultRole == "" && fold(name) == observation:
		return speaker{tool, user}, false, nil
	case usual == tool:
		return speaker{tool, cmp.Or(r.style.resultRole, tool)}, false, nil
	case fold(name) == developer && r.style.developer:
		return speaker{system, developer}, false, nil
	case usual != "":
		return speaker{usual, usual}, false, nil
	}
	for _, spelt := range []string{name, fold(name)} {
		if slices.Contains(r.RolesToTrain, spelt) || r.Roles[spelt] != nil || r.template.quotes(spelt) {
			return speaker{spelt, spelt}, false, nil
		}
	}
	known := slices.Concat([]string{user, assistant, system, tool, "human", "gpt", developer, functionCall, observation},
		sortedKeys(r.roles), r.RolesToTrain)
	if nearest := suggest.Nearest(name, known); nearest != "" {
		return s, false, fmt.Errorf("its role %.40q is unknown; did you mean %s? Correct it, or map it under roles",
			name, nearest)
	}
	return s, false, fmt.Errorf("its role %.40q is unknown; map it to user, assistant, system or tool, "+
		"as in roles: {user: [%.40q]}", name, name)
}

// trains reports whether a speaker's turns are trained, unless they say otherwise.
func (r *reader) trains(s speaker) bool {
	if r.RolesToTrain == nil {
		return r.TrainOnInputs || s.role == assistant
	}
	return r.TrainOnInputs || slices.ContainsFunc(r.RolesToTrain, func(name string) bool {
		named, _, _ := r.speaker(name) // The list declares its own names.
		return name == s.label || named.role == s.role
	})
}
