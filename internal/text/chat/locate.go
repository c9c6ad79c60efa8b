package chat

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// unusedMarker returns a marker that text does not contain.
func unusedMarker(text string) string {
	m := marker
	for strings.Contains(text, m) {
		m += m
	}
	return m
}

var errNotShown = errors.New("the chat template leaves it out, so it cannot be trained on; use another chat_template")

// A locator finds the turns of a conversation in its text.
type locator struct {
	template *template
	conversation
	text, marker string
	endings      []string
	verbatim     map[int]span // the turns that findVerbatim placed
}

func newLocator(t *template, c conversation, text string, endings []string) *locator {
	l := &locator{template: t, conversation: c, text: text, marker: unusedMarker(text), endings: endings}
	l.verbatim = l.findVerbatim()
	return l
}

// reasoningKeys returns the keys under which templates look for a message's reasoning.
func reasoningKeys() []string { return []string{"reasoning_content", "reasoning", "thinking"} }

// findVerbatim spares most conversations a rendering for each turn. It marks all plain turns at once, and returns their
// places if putting their contents back, whole or trimmed, gives exactly the text.
func (l *locator) findVerbatim() map[int]span {
	marked := conversation{slices.Clone(l.turns), l.tools}
	contents := map[int]string{}
	for i, t := range l.turns {
		content := get(t.message, "content")
		if content.IsString() && len(t.calls()) == 0 && !slices.ContainsFunc(reasoningKeys(), t.message.AsDict().Has) {
			contents[i] = content.AsString()
			marked.turns[i].message = with(t.message, "content", jinja.NewString(fmt.Sprintf("%s%d;", l.marker, i)))
		}
	}
	skeleton, err := l.template.render(marked)
	pieces := strings.Split(skeleton, l.marker)
	if err != nil || !strings.HasPrefix(l.text, pieces[0]) {
		return nil
	}
	places, at := map[int]span{}, len(pieces[0])
	for _, piece := range pieces[1:] {
		number, fixed, _ := strings.Cut(piece, ";")
		i, err := strconv.Atoi(number)
		content := contents[i]
		if !strings.HasPrefix(l.text[at:], content+fixed) {
			content = strings.TrimSpace(content)
		}
		if _, twice := places[i]; err != nil || twice || !strings.HasPrefix(l.text[at:], content+fixed) {
			return nil
		}
		places[i] = span{at, at + len(content)}
		at += len(content) + len(fixed)
	}
	if at != len(l.text) {
		return nil
	}
	return places
}

// locate returns what the speaker of a turn wrote: all but the header before it and the ending after it.
func (l *locator) locate(i int) (span, error) {
	if place, ok := l.verbatim[i]; ok {
		return place, nil
	}
	plain := l.turns[i]
	plain.message = without(plain.message, append(reasoningKeys(), "tool_calls")...)
	plain.message.AsDict().Set("content", jinja.NewString(l.marker))
	if len(l.turns[i].calls()) == 0 {
		return l.compare(i, plain)
	}

	start, err := l.callStart(i, plain)
	if err != nil {
		return span{}, err
	}
	marked := l.withMarkedArguments(l.turns[i])
	arguments, err := l.compare(i, marked)
	if err != nil {
		return span{}, err
	}
	end, err := l.callEnd(i, marked, arguments.end)
	return span{min(start, arguments.start), end}, err
}

// callEnd returns where a turn with tool calls ends, given where its last arguments do. It runs on to the ending, but
// not into what later turns add: some templates put the results within the assistant's turn.
func (l *locator) callEnd(i int, marked turn, arguments int) (int, error) {
	_, after, err := l.around(i, i+1, marked)
	if err != nil {
		return 0, err
	}
	_, alone, err := l.around(i, len(l.turns), marked)
	if err != nil {
		return 0, err
	}
	limit := max(len(l.text)-len(after)+commonPrefix(after, alone), arguments)
	closing, _ := firstOf(l.text[arguments:limit], l.endings)
	return arguments + closing, nil
}

// callStart returns where a turn with tool calls begins, which is where the plain answer would.
func (l *locator) callStart(i int, plain turn) (int, error) {
	before, _, err := l.around(i, i+1, plain)
	if err != nil { // A template may refuse results that answer no call. The answer then stands for them too.
		next := i + 1
		for next < len(l.turns) && l.turns[next].role() != user {
			next++
		}
		before, _, err = l.around(i, next, plain)
		if err != nil {
			return 0, err
		}
	}
	return l.start(before)
}

// withMarkedArguments returns t with the marker for the arguments of its last call, and for any content.
func (l *locator) withMarkedArguments(t turn) turn {
	calls, mark := slices.Clone(t.calls()), jinja.NewString(l.marker)
	last := &calls[len(calls)-1]
	function := with(functionOf(*last), "arguments", objectOf("a", mark))
	if get(*last, "function").IsDict() {
		function = with(*last, "function", function)
	}
	*last = function
	t.message = with(t.message, "tool_calls", listOf(calls...))
	if get(t.message, "content").IsTruthy() {
		t.message.AsDict().Set("content", mark)
	}
	return t
}

var errUnsteady = errors.New("the chat template shows other turns differently when this one changes, " +
	"so it cannot be located in the text; use another chat_template")

// compare returns the part of the text that changes when a marked turn replaces turn i.
func (l *locator) compare(i int, marked turn) (span, error) {
	before, after, err := l.around(i, i+1, marked)
	if err != nil {
		return span{}, err
	}
	start, err := l.start(before)
	if err != nil {
		return span{}, err
	}
	same := 0
	for same < len(after) && same < len(l.text)-start && after[len(after)-1-same] == l.text[len(l.text)-1-same] {
		same++
	}
	if _, crosses := firstOf(after[:len(after)-same], l.endings); crosses {
		return span{}, errUnsteady
	}
	return span{start, len(l.text) - same}, nil
}

// start returns where the text parts from the one before a marker, which must be within the marked turn.
func (l *locator) start(before string) (int, error) {
	same := commonPrefix(before, l.text)
	if _, crosses := firstOf(before[same:], l.endings); crosses {
		return 0, errUnsteady
	}
	return same, nil
}

// around returns the text before the first marker and after the last when a marked turn replaces turns[from:to].
func (l *locator) around(from, to int, marked turn) (before, after string, err error) {
	text, err := l.template.render(conversation{slices.Concat(l.turns[:from], []turn{marked}, l.turns[to:]), l.tools})
	if err != nil {
		return "", "", err
	}
	before, _, found := strings.Cut(text, l.marker)
	if !found {
		return "", "", errNotShown
	}
	_, after, _ = strings.CutLast(text, l.marker)
	return before, after, nil
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
