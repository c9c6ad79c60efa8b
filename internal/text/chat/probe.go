package chat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// marker stands for a text whose place is sought. No filter that templates use changes it.
const marker = "7305918264073159"

// exchange returns a conversation of a question and what follows it.
func exchange(rest ...turn) conversation {
	return conversation{turns: append([]turn{newTurn(user, "?")}, rest...)}
}

// toolExchange is an exchange with a tool on offer, without which some templates show no calls.
func toolExchange(rest ...turn) conversation {
	c := exchange(rest...)
	c.tools = []jinja.Value{probeTool(probeFunction("f", "f", "a", "a"))}
	return c
}

// probeFunction returns the JSON of a function with one parameter.
func probeFunction(name, description, parameter, parameterDescription string) string {
	return fmt.Sprintf(`{"name": %q, "description": %q, "parameters": {"type": "object",
		"properties": {%q: {"type": "string", "description": %q}}, "required": [%[3]q]}}`,
		name, description, parameter, parameterDescription)
}

func probeTool(function string) jinja.Value {
	parsed, _ := parseJSON([]byte(function)) // It is valid.
	return wrapFunction(parsed)
}

// callTurn returns a turn that calls a tool with the marker.
func callTurn() turn {
	t := newTurn(assistant, "")
	function := with(objectOf("name", jinja.NewString("f")), "arguments", objectOf("a", jinja.NewString(marker)))
	t.calls = []jinja.Value{with(wrapFunction(function), "id", callID(0, 0))}
	return t
}

// settled returns a copy of a probe in the form that the template reads.
func (s *style) settled(c conversation) conversation {
	c.turns, c.tools = slices.Clone(c.turns), slices.Clone(c.tools)
	for i := range c.turns {
		t := &c.turns[i]
		t.calls = slices.Clone(t.calls)
		if t.role == tool && s.resultRole != "" {
			t.label = s.resultRole
		}
		s.settleThought(t)
	}
	for i, tool := range c.tools {
		c.tools[i] = s.toolShape.of(tool, false)
	}
	s.settleCalls(c.turns)
	return c
}

// A prober learns a template's style by trying it.
type prober struct {
	template *template
	style
}

// try returns the text of a conversation in the style so far, or "" if the template refuses it.
func (p prober) try(c conversation) string {
	text, _ := p.template.render(p.dress(p.settled(c), nil))
	return text
}

func (p prober) shows(c conversation) bool { return strings.Contains(p.try(c), marker) }

func probeStyle(t *template) *style {
	p := &prober{template: t}
	p.probeParts()
	p.probeTools()
	p.probeCalls()
	p.probeResults()
	p.probeReasoning()
	instructed := conversation{turns: []turn{{speaker: speaker{system, developer}, text: marker}, newTurn(user, "?")}}
	p.developer = t.quotes(developer) && p.shows(instructed)
	return &p.style
}

func (p *prober) probeParts() {
	c := exchange(newTurn(assistant, marker))
	plain := p.try(c)
	c.turns[0].parts, c.turns[1].parts, p.parts = []string{"?"}, []string{marker}, true
	same := p.try(c) == plain
	c.turns[1].parts = []string{"!", marker}
	p.parts = same && p.shows(c)
}

// onlyShape returns the shape that a template needs, given whether it shows something in each.
func onlyShape(shows func(shape) bool) shape {
	switch inWrapper, without := shows(wrapped), shows(bare); {
	case inWrapper == without:
		return eitherShape
	case inWrapper:
		return wrapped
	}
	return bare
}

func (p *prober) probeTools() {
	shows := func(function string) bool {
		c := exchange(newTurn(assistant, "!"))
		c.tools = []jinja.Value{probeTool(function)}
		return p.shows(c)
	}
	p.toolShape = onlyShape(func(s shape) bool {
		p.toolShape = s
		return shows(probeFunction(marker, "f", "a", "a"))
	})
	p.hiddenDetails = slices.DeleteFunc(slices.Clone(toolDetails), func(d toolDetail) bool { return shows(d.probe) })
	p.inputSchema = shows(strings.Replace(probeFunction("f", "f", marker, "a"), "parameters", schemaKey, 1))
}

func (p *prober) probeCalls() {
	c := toolExchange(callTurn())
	best, bestRank := p.style, 0
	for form := range 8 {
		p.textArguments, p.nullBesideCalls, p.callShape = form&1 != 0, form&2 != 0, wrapped
		if form&4 != 0 {
			p.callShape = bare
		}
		rank := 0
		switch text := p.try(c); {
		case !strings.Contains(text, marker) || p.textArguments && strings.Contains(text, `\"a\"`):
		case strings.Contains(text, `{'a': '`): // Python's notation serves only if no form gives JSON.
			rank = 1
		default:
			rank = 2
		}
		if rank > bestRank {
			best, bestRank = p.style, rank
		}
	}
	p.style = best
	p.calls = bestRank > 0
	p.callShape = onlyShape(func(s shape) bool {
		p.callShape = s
		return p.shows(c)
	})
	// A template that writes out a whole call needs no key in particular.
	whole, call := p.try(c), c.turns[1].calls[0]
	differs := func(other jinja.Value) bool {
		c.turns[1].calls[0] = other
		return p.try(c) != whole
	}
	if !differs(with(call, "other", jinja.NewInt(1))) {
		p.needsID, p.needsType = differs(without(call, "id")), differs(without(call, "type"))
	}
}

func (p *prober) probeResults() {
	const result = marker + "4826"
	caller := newTurn(assistant, "!")
	if p.calls {
		caller = callTurn()
	}
	c := toolExchange(caller, newTurn(tool, result))
	at := slices.IndexFunc(resultRoles, func(role string) bool {
		c.turns[2].label = role
		return (role == tool || p.template.quotes(role)) && strings.Contains(p.try(c), result)
	})
	if at >= 0 {
		p.resultRole, p.resultValues = resultRoles[at], true
		c.turns[2].text, c.turns[2].value = "", objectOf("a", jinja.NewString(result))
		p.resultValues = strings.Contains(p.try(c), result)
	}
	if at >= 0 && p.calls { // A template may need a call's id only to match the result with it.
		c.turns[1].calls[0] = without(c.turns[1].calls[0], "id")
		p.needsID = p.needsID || p.try(c) == ""
	}
}

func (p *prober) probeReasoning() {
	const idea = marker + "4826"
	answer, call := newTurn(assistant, "!"), callTurn()
	answer.thought.text, call.thought.text = idea, idea
	// Some templates show reasoning only before a call.
	for _, c := range []conversation{exchange(answer), toolExchange(call)} {
		for _, key := range append(slices.Clone(reasoningKeys), "") {
			p.reasoningKey, p.reasoningPart = key, key == ""
			apart := p.try(c)
			// A template that does not read parts writes out the whole list.
			listed := strings.Contains(apart, "'thinking'") || strings.Contains(apart, `"thinking"`)
			if !strings.Contains(apart, idea) || p.reasoningPart && (!p.parts || listed) {
				continue
			}
			p.reasoningNeedsCall = len(c.tools) > 0
			beside := callTurn()
			beside.text = idea
			text := p.try(toolExchange(beside))
			p.textIsReasoning = strings.Contains(text, idea) && text == p.try(toolExchange(call))

			c.turns[1].thought, p.readsInline = thought{idea, thinkOpen, thinkClose}, true
			inline := p.try(c)
			p.readsInline = strings.Contains(inline, idea) && strings.Count(inline, thinkClose) == strings.Count(apart, thinkClose)
			return
		}
	}
	p.reasoningPart = false
}
