package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// A span is a range of bytes in a rendered conversation.
type span struct{ start, end int }

// A policy says which of the tokens that end turns are trained.
type policy string

const (
	onTurn policy = "turn" // those of trained turns
	onAll  policy = "all"
	onLast policy = "last"
	onNone policy = "none"
)

func parsePolicy(key, value string) (policy, error) {
	switch p := policy(value); p {
	case "":
		return onTurn, nil
	case onTurn, onAll, onLast, onNone:
		return p, nil
	}
	return "", fmt.Errorf("%s is %.40q, but must be turn, all, last or none", key, value)
}

// An ending is a kind of token that ends turns.
type ending struct {
	texts  []string
	policy policy
}

// at returns the ending that follows an offset with at most white space between.
func (e ending) at(text string, offset int) (span, bool) {
	start := len(text) - len(strings.TrimLeftFunc(text[offset:], unicode.IsSpace))
	for _, t := range e.texts {
		if strings.HasPrefix(text[start:], t) {
			return span{start, start + len(t)}, true
		}
	}
	return span{}, false
}

// firstOf returns the offset of the first of some texts to occur in s.
func firstOf(s string, texts []string) (at int, found bool) {
	at = len(s)
	for _, text := range texts {
		if i := strings.Index(s[:min(at+len(text), len(s))], text); i >= 0 {
			at, found = i, true
		}
	}
	return at, found
}

// trainedSpans returns the parts of text, which is c rendered, that bear loss.
func (e *Encoder) trainedSpans(c conversation, text string) ([]span, error) {
	l := locator{template: e.template, conversation: c, text: text, marker: unusedMarker(text),
		endings: slices.Concat(e.eot.texts, e.eos.texts)}
	var spans []span
	var last [2]span
	for i, t := range c.turns {
		if !t.trained && e.eot.policy != onAll && e.eos.policy != onAll {
			continue
		}
		body, err := l.locate(i)
		if errors.Is(err, errNotShown) && (!t.trained || t.role() != assistant) {
			continue // Some templates drop a system message.
		} else if err != nil {
			return nil, fmt.Errorf("message %d: %w", t.number, err)
		}
		if t.trained {
			spans = append(spans, body)
		}
		from := body.end
		for k, kind := range [...]ending{e.eot, e.eos} {
			// The model must write any white space before the ending to get there, so that counts as part of it.
			end, ok := kind.at(text, body.end)
			if end.start = body.end; !ok {
				end, ok = kind.at(text, from) // EOS may follow another ending.
			}
			if !ok {
				continue
			}
			from = end.end
			if kind.policy == onAll || kind.policy == onTurn && t.trained {
				spans = append(spans, end)
			} else if kind.policy == onLast && t.trained {
				last[k] = end
			}
		}
	}
	return append(spans, last[:]...), nil
}

// unusedMarker returns a marker that text does not contain.
func unusedMarker(text string) string {
	m := marker
	for strings.Contains(text, m) {
		m += m
	}
	return m
}

var errNotShown = errors.New("the chat template leaves it out")

// A locator finds the turns of a conversation in its text.
type locator struct {
	template *template
	conversation
	text, marker string
	endings      []string
}

// locate returns what the speaker of a turn wrote: all but the header before it and the ending after it.
func (l *locator) locate(i int) (span, error) {
	plain := l.turns[i]
	plain.message = without(plain.message, "reasoning_content", "reasoning", "thinking", "tool_calls")
	plain.message.AsDict().Set("content", jinja.NewString(l.marker))
	if len(l.turns[i].calls()) == 0 {
		return l.compare(i, plain)
	}

	start, err := l.callStart(i, plain)
	if err != nil {
		return span{}, err
	}
	// A call runs past its last arguments, through whatever closes them, to the ending.
	arguments, err := l.compare(i, l.withMarkedArguments(l.turns[i]))
	if err != nil {
		return span{}, err
	}
	closing, found := firstOf(l.text[arguments.end:], l.endings)
	if !found {
		closing, _ = firstOf(l.text[arguments.end:], []string{"\n"})
	}
	return span{min(start, arguments.start), arguments.end + closing}, nil
}

// callStart returns where a turn with tool calls begins, which is where the plain answer would.
func (l *locator) callStart(i int, plain turn) (int, error) {
	before, _, err := l.around(i, i+1, plain)
	if err != nil { // A template may refuse results that answer no call. The answer then stands for them too.
		next := i + 1
		for next < len(l.turns) && l.turns[next].role() != user {
			next++
		}
		if before, _, err = l.around(i, next, plain); err != nil {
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

var errUnsteady = errors.New("changing it changes how the chat template shows other turns, so it cannot be located")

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
	same := 0
	for same < len(before) && same < len(l.text) && before[same] == l.text[same] {
		same++
	}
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
