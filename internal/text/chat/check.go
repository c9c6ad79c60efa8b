package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// earlierReasoning names the one kind of content that a template may leave out by itself: it does so when serving too.
const earlierReasoning = "the reasoning of earlier turns"

// check fails unless every piece that is not shown may be left out.
func (l *locator) check(pieces []piece, shown []bool) error {
	for i := range pieces {
		p := &pieces[i]
		switch {
		case shown[i] && p.kind == toolList:
			if err := l.checkTool(p); err != nil {
				return err
			}
		case shown[i] || isBlank(p.text):
		case (p.kind == reasoning || p.kind == textBesideCalls && l.style.textIsReasoning) && l.isEarlier(p.turn):
			l.forgetful = true
		case p.kind == documents && says(l.turns, p.whole), p.kind == toolList && l.describes(p):
		default:
			return l.lost(p)
		}
	}
	return nil
}

// checkTool fails if a tool whose name is shown has a detail that the template hides.
func (l *locator) checkTool(p *piece) error {
	for _, detail := range l.style.hiddenDetails {
		if detail.isIn(p.whole) && !l.describes(p) {
			return fmt.Errorf("the chat template leaves out the %s of the tool %.40q; set chat_template to one that does not, "+
				"such as qwen_25, or, to train without tools, %s", detail.name, p.text, leaveOutAdvice(toolList))
		}
	}
	return nil
}

// isEarlier reports whether the conversation goes on after a turn, or the turn is not trained.
func (l *locator) isEarlier(t *turn) bool {
	for i := len(l.turns) - 1; &l.turns[i] != t; i-- {
		if role := l.turns[i].role; role == user || role == assistant {
			return true
		}
	}
	return !t.trained
}

// describes reports whether the system message has the name and the description of a tool already.
func (l *locator) describes(p *piece) bool {
	name, description := get(p.whole, "name"), get(p.whole, "description")
	return l.turns[0].role == system && filled(description) && says(l.turns[:1], listOf(name, description))
}

// lost returns the error for a piece that the text lacks.
func (l *locator) lost(p *piece) error {
	what, example, k := "its "+p.kind.String(), "", p.kind
	switch p.kind {
	case speech:
		return fmt.Errorf("%s: the chat template leaves it out, or a part of it; use another chat_template", p.turn.place())
	case toolList:
		what, example = fmt.Sprintf("the row's tools (%.40q)", p.text), ", such as qwen_25"
	case documents:
		what = "the row's documents"
	case systemMessages:
		what, example = "this system message", ", such as any built-in one"
	case toolResults:
		what, example = "this tool result", ", such as qwen_25"
	case otherRoles:
		what = fmt.Sprintf("the role %.40q", p.turn.label)
	case textBesideCalls:
		what = "the text beside its tool calls"
	case reasoning:
		example = ", such as qwen3"
	case otherFields:
		return fmt.Errorf("%s: its %.40q is read by neither shoal nor the chat template; give it a usual name "+
			"in message_property_mappings or, to train without it, %s", p.turn.place(), p.key, leaveOutAdvice(k))
	case toolCalls:
		what, example = fmt.Sprintf("the %s of call %d in its tool_calls", p.key, p.number), ", such as qwen_25"
		if l.style.calls && l.style.nullBesideCalls && p.turn.thought.isInline() {
			what, k = "tool_calls that follow reasoning", reasoning
		} else if l.style.calls && l.style.nullBesideCalls && !isBlank(p.turn.text) {
			what, k = "tool_calls that have text beside them", textBesideCalls
		}
	}
	err := fmt.Errorf("the chat template leaves out %s; set chat_template to one that does not%s, or, to train without %s, %s",
		what, example, k, l.advice(k))
	if p.turn == nil {
		return err
	}
	return fmt.Errorf("%s: %w", p.turn.place(), err)
}

// advice returns the setting that leaves some kinds out of the conversation.
func (c *conversation) advice(kinds ...kind) string {
	isSystem := func(t turn) bool { return t.role == system }
	if slices.Equal(kinds, []kind{systemMessages}) && !slices.ContainsFunc(c.turns[1:], isSystem) {
		return "set drop_system_message: true in the data set's entry"
	}
	return leaveOutAdvice(kinds...)
}

// explain adds to a template's refusal of a conversation which of its content is the cause, if one kind is.
func (e *Encoder) explain(c conversation, refusal error) error {
	if errors.Is(refusal, errTooLong) { // Any shorter conversation might pass.
		return refusal
	}
	trials := [][]kind{
		{systemMessages}, {toolList}, {documents}, {textBesideCalls}, {reasoning}, {otherRoles}, {toolResults}, {toolCalls},
		{toolCalls, toolResults},
	}
	for _, trial := range trials {
		rest, names := c, []string{}
		for _, k := range trial {
			if rest.leaveOut(k) {
				names = append(names, k.String())
			}
		}
		if len(names) < len(trial) || len(rest.turns) == 0 {
			continue
		}
		if _, err := e.template.render(e.style.dress(rest, nil)); err == nil {
			return fmt.Errorf("%w; it cannot show the row's %s, so use another chat_template or, to train without that, %s",
				refusal, strings.Join(names, " and "), c.advice(trial...))
		}
	}
	return refusal
}
