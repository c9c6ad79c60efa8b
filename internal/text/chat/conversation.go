package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A conversation is what a row says, whichever form it was written in.
type conversation struct {
	turns     []turn
	tools     []jinja.Value
	documents []jinja.Value
	variables keywords // the row's own chat_template_kwargs
	unread    []unread
	shareGPT  bool     // the row is in that form
	named     uint     // as in [Encoding]
	columns   []string // those of the row that were read
	original  []turn   // the turns before any setting left something out
}

// A turn is one message.
type turn struct {
	speaker
	text    string
	parts   []string    // the same text, if the row has it as a list of parts
	value   jinja.Value // a tool's result that is not text
	thought thought
	calls   []jinja.Value
	fields  []field
	trained bool

	column string // that of the row, if it has two with messages or this is its system prompt
	number int    // its place in the column, from 1
}

// A field is a key of a message that only a template may know.
type field struct {
	key   string
	value jinja.Value
	meant bool // it is content, and not a note about the message
}

// An unread is content of a row that no template is given.
type unread struct {
	kind  kind
	fault string
}

func newTurn(role, text string) turn { return turn{speaker: speaker{role, role}, text: text} }

// place says where in its row a turn is.
func (t *turn) place() string {
	switch {
	case t.column == "":
		return fmt.Sprintf("message %d", t.number)
	case t.number == 0:
		return fmt.Sprintf("column %.40q", t.column)
	}
	return fmt.Sprintf("message %d of %.40q", t.number, t.column)
}

// kind returns the kind of a turn's text.
func (t *turn) kind() kind {
	switch {
	case t.role == system:
		return systemMessages
	case t.role == tool:
		return toolResults
	case len(t.calls) > 0:
		return textBesideCalls
	case t.role == user || t.role == assistant:
		return speech
	}
	return otherRoles
}

func (t *turn) field(key string) jinja.Value {
	for _, f := range t.fields {
		if f.key == key {
			return f.value
		}
	}
	return jinja.None()
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// A kind is a sort of content. Its value is its name in leave_out.
type kind string

const (
	speech          kind = "" // the text of questions and answers, which cannot be left out
	systemMessages  kind = "system"
	toolList        kind = "tools"
	toolCalls       kind = "tool_calls"
	toolResults     kind = "tool_results"
	textBesideCalls kind = "text_beside_calls"
	reasoning       kind = "reasoning"
	documents       kind = "documents"
	media           kind = "media"
	otherRoles      kind = "other_roles"
	otherFields     kind = "other_fields"
)

// kinds are those that can be left out, in the order in which they are.
var kinds = []kind{
	systemMessages, toolList, textBesideCalls, reasoning, toolCalls, toolResults, documents, media, otherRoles, otherFields,
}

// Kinds returns the names that Options.LeaveOut may hold.
func Kinds() (names []string) {
	for _, k := range kinds {
		names = append(names, string(k))
	}
	return names
}

// String names a kind in plain words.
func (k kind) String() string {
	switch k {
	case systemMessages:
		return "system messages"
	case media:
		return "images, audio and video"
	case otherRoles:
		return "messages of other roles"
	}
	return strings.ReplaceAll(string(k), "_", " ")
}

// leaveOutAdvice returns the setting that does without some kinds.
func leaveOutAdvice(kinds ...kind) string {
	names := make([]string, len(kinds))
	for i, k := range kinds {
		names[i] = string(k)
	}
	return "set leave_out: [" + strings.Join(names, ", ") + "] in the data set's entry"
}

// leaveOut removes all content of a kind, and reports whether there was any.
func (c *conversation) leaveOut(k kind) (found bool) {
	switch k {
	case toolList:
		found, c.tools = len(c.tools) > 0, nil
	case documents:
		found, c.documents = len(c.documents) > 0, nil
	}
	unreads := len(c.unread)
	c.unread = slices.DeleteFunc(c.unread, func(u unread) bool { return u.kind == k })
	var kept []turn
	for _, t := range c.turns {
		had, whole := t.leaveOut(k)
		found = found || had
		if !whole {
			kept = append(kept, t)
		}
	}
	c.turns = kept
	return found || len(c.unread) < unreads
}

// leaveOut removes a turn's content of a kind. It reports whether there was any, and whether the whole turn must go.
func (t *turn) leaveOut(k kind) (found, whole bool) {
	switch {
	case k == reasoning && t.thought != thought{}:
		found = !isBlank(t.thought.text)
		t.thought, t.text = thought{}, strings.TrimLeft(t.text, "\n")
	case k == toolCalls && len(t.calls) > 0:
		t.calls = nil
		return true, isBlank(t.text)
	case k == otherFields:
		all := len(t.fields)
		t.fields = slices.DeleteFunc(slices.Clone(t.fields), func(f field) bool { return f.meant })
		found = len(t.fields) < all
		return found, found && t.isEmpty()
	case k == textBesideCalls && len(t.calls) > 0:
		found = !isBlank(t.text)
		t.text, t.parts = "", nil
	case k == t.kind():
		return true, true
	}
	return found, false
}

func (t *turn) isEmpty() bool {
	return isBlank(t.text) && isBlank(t.thought.text) && len(t.calls) == 0 && t.value.IsUndefined()
}

// says reports whether the turns already hold every text in a value.
func says(turns []turn, v jinja.Value) bool {
	return !slices.ContainsFunc(textsIn(v), func(text string) bool { return !anySays(turns, text) })
}

func anySays(turns []turn, text string) bool {
	return slices.ContainsFunc(turns, func(t turn) bool {
		return strings.Contains(t.thought.before+t.thought.text+t.thought.after+t.text, text)
	})
}
