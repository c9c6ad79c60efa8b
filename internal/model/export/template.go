package export

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// A model's way of prompting is learnt by giving it messages whose contents are marks, and seeing what surrounds them.
const systemMark, userMark, assistantMark = "shoalSystemMark", "shoalUserMark", "shoalAssistantMark"

var (
	marks     = regexp.MustCompile(systemMark + "|" + userMark + "|" + assistantMark)
	turnMarks = regexp.MustCompile(userMark + "|" + assistantMark)
)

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

// A layout is what a way of prompting writes around the messages. A system prompt stands in it as its mark.
type layout struct {
	alone string // the whole prompt for one question, with its mark
	// around has the texts before, between and after the turns of a conversation of three questions. It is nil unless
	// each turn is shown once and in order.
	around []string
}

// The places in layout.around that a template is made from.
const opening, afterQuestion, afterAnswer, beforeLastQuestion, closing = 0, 1, 2, 4, 5

// prompts has the layouts with a system prompt and without. They are the same if the model takes none.
type prompts struct{ with, without layout }

func learnPrompts(prompt func([]chat.Message) (string, error)) (p prompts, err error) {
	p.without, err = learnLayout(prompt, false)
	if err != nil {
		return p, err
	}
	p.with = p.without
	if with, err := learnLayout(prompt, true); err == nil {
		p.with = with
	}
	return p, nil
}

func learnLayout(prompt func([]chat.Message) (string, error), withSystem bool) (l layout, err error) {
	l.alone, err = prompt(exchange(withSystem, 1))
	if err != nil {
		return l, err
	}
	text, _ := prompt(exchange(withSystem, 3)) // a model that takes only one question gets the latest
	inOrder := []string{userMark, assistantMark, userMark, assistantMark, userMark}
	if slices.Equal(turnMarks.FindAllString(text, -1), inOrder) && strings.Count(l.alone, userMark) == 1 {
		l.around = turnMarks.Split(text, -1)
	}
	return l, nil
}

// A dialect is a language of templates.
type dialect struct {
	quote func(text string) string
	// gather sets the expressions for the system prompt, the latest question, the start of its answer, and whether the
	// conversation has any answer.
	gather                         string
	system, user, answer, answered string
	// Within a loop over the messages there are an expression for the content, and the formats of two conditions: that
	// the message has a role, and that it is the nth from the end.
	loop, endLoop               string
	content, hasRole, isFromEnd string
	branch                      string // the format of a condition and its two outcomes
}

// template returns the template that prompts in that way.
func (d dialect) template(p prompts) string {
	pick := func(part func(layout) string) string {
		return d.choose(d.system, d.spell(part(p.with)), d.spell(part(p.without)))
	}
	if p.with.around == nil || p.without.around == nil {
		return d.gather + pick(func(l layout) string { return l.alone }) + "{{ " + d.answer + " }}"
	}
	at := func(place int) string { return pick(func(l layout) string { return l.around[place] }) }
	alone := func(side int) string {
		return pick(func(l layout) string { return strings.Split(l.alone, userMark)[side] })
	}
	isLast, isNextToLast := fmt.Sprintf(d.isFromEnd, 1), fmt.Sprintf(d.isFromEnd, 2)
	content := "{{ " + d.content + " }}"
	question := content + d.choose(isLast, d.choose(d.answered, at(closing), alone(1)), at(afterQuestion))
	answer := content + d.choose(isLast, "", d.choose(isNextToLast, at(beforeLastQuestion), at(afterAnswer)))
	turn := d.choose(fmt.Sprintf(d.hasRole, "user"), question, d.choose(fmt.Sprintf(d.hasRole, "assistant"), answer, ""))
	return d.gather + d.choose(d.answered, at(opening), alone(0)) + d.loop + turn + d.endLoop
}

// choose returns the template that gives one of two others, by a condition.
func (d dialect) choose(condition, then, otherwise string) string {
	if then == otherwise {
		return then
	}
	return fmt.Sprintf(d.branch, condition, then, otherwise)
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
