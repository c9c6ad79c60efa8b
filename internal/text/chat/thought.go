package chat

import (
	"strings"
	"unicode"
)

const (
	thinkOpen  = "<think>"
	thinkClose = "</think>"
)

// reasoningKeys are those under which templates look for a message's reasoning.
var reasoningKeys = []string{"reasoning_content", "reasoning", "thinking", "thought", "tool_plan"}

// A thought is a turn's reasoning.
type thought struct {
	text          string
	before, after string // its tags, if the row has it at the start of the turn's text
}

func (t thought) isInline() bool { return t.after != "" }

// cutThought returns the reasoning that opens a text, and the rest. The opening tag may be absent, as it is from the
// answers of a model whose prompt ends with it.
func cutThought(text string) (t thought, rest string) {
	inside, rest, closed := strings.Cut(text, thinkClose)
	before, after, opened := strings.Cut(inside, thinkOpen)
	// A sentence may speak of the closing tag.
	mentioned := strings.TrimRight(inside, " `") != inside && !strings.HasPrefix(rest, "\n")
	switch {
	case !closed || opened && !isBlank(before) || !opened && mentioned:
		return t, text
	case opened:
		return thought{after, before + thinkOpen, thinkClose}, rest
	}
	return thought{inside, "", thinkClose}, rest
}

// findThought takes an answer's reasoning out of its text, unless the turn has other reasoning.
func (t *turn) findThought() {
	if t.role != assistant {
		return
	}
	inline, rest := cutThought(t.text)
	if inline.isInline() && (isBlank(t.thought.text) || strings.TrimSpace(inline.text) == strings.TrimSpace(t.thought.text)) {
		t.thought, t.text, t.parts = inline, rest, nil
	}
}

// The tags that split_thinking knows.
var (
	thoughtTags = [][2]string{
		{thinkOpen, thinkClose}, {"<reasoning>", "</reasoning>"}, {"<|begin_of_thought|>", "<|end_of_thought|>"},
	}
	solutionTags = [2]string{"<|begin_of_solution|>", "<|end_of_solution|>"}
)

// splitThought moves the reasoning that opens an answer to a field, without its tags or those around the solution.
func (t *turn) splitThought() {
	if t.role != assistant || !isBlank(t.thought.text) {
		return
	}
	for _, tags := range thoughtTags {
		inside, rest, found := cutTagged(t.text, tags)
		if !found {
			continue
		}
		if solution, after, tagged := cutTagged(rest, solutionTags); tagged && after == "" {
			rest = solution
		}
		t.thought, t.text, t.parts = thought{text: inside}, rest, nil
		return
	}
}

// cutTagged returns what stands between the tags that open a text, and what follows, without the white space beside the tags.
func cutTagged(text string, tags [2]string) (inside, rest string, found bool) {
	text, opened := strings.CutPrefix(strings.TrimLeftFunc(text, unicode.IsSpace), tags[0])
	inside, rest, closed := strings.Cut(text, tags[1])
	return strings.TrimSpace(inside), strings.TrimLeftFunc(rest, unicode.IsSpace), opened && closed
}

// untagged returns reasoning that has a place of its own without any tags around it.
func untagged(text string) string {
	if t, rest := cutThought(text); t.isInline() && isBlank(rest) {
		return strings.TrimSpace(t.text)
	}
	return text
}

// settleThought gives a turn's reasoning the form that the template reads.
func (s *style) settleThought(t *turn) {
	hasPlace := (s.reasoningKey != "" || s.reasoningPart) && (len(t.calls) > 0 || !s.reasoningNeedsCall)
	switch {
	case t.thought == thought{}:
	case t.thought.isInline() && hasPlace && !s.readsInline:
		t.thought, t.text = thought{text: strings.TrimSpace(t.thought.text)}, strings.TrimLeftFunc(t.text, unicode.IsSpace)
	case !t.thought.isInline() && !hasPlace:
		t.thought = thought{strings.TrimSpace(t.thought.text), thinkOpen + "\n", "\n" + thinkClose}
		t.parts = nil
		if t.text != "" {
			t.text = "\n\n" + strings.TrimLeft(t.text, "\n")
		}
	}
}
