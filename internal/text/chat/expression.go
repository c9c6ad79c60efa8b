package chat

import (
	"slices"
	"strings"
)

// filterBody is the engine's name for the text of a filter block.
const filterBody = reserved + "filter_body"

// A parser reads a tag by the engine's grammar, and writes it again with a call to the meter wherever the engine would
// make a value, or walk through one.
type parser struct {
	rest   tag
	failed bool
}

// An operand is a rewritten expression.
type operand struct {
	text    string
	literal bool // it is one string or number, which the template's length pays for
	paid    bool // it is a text or a number that the meter has counted
	isCall  bool
}

func wrap(function, text string) string { return function + "(" + text + ")" }

// counted returns the operand for a place where its value is copied.
func (o operand) counted() string {
	if o.literal || o.paid {
		return o.text
	}
	return wrap(meterCopy, o.text)
}

// bounded returns the operand for a place where the engine walks through its value.
func (o operand) bounded() string {
	if o.literal || o.paid {
		return o.text
	}
	return wrap(meterWalk, o.text)
}

func (p *parser) at(words ...string) bool { return slices.Contains(words, p.rest.word(0)) }

// take returns the next word with its white space.
func (p *parser) take() string {
	if len(p.rest) == 0 {
		p.failed = true
		return ""
	}
	word := p.rest[0]
	p.rest = p.rest[1:]
	return word
}

func (p *parser) expect(word string) string {
	p.failed = p.failed || !p.at(word)
	return p.take()
}

// names reads the names that a statement binds, up to a word.
func (p *parser) names(until string) (text string) {
	for !p.at(until) && (isName(p.rest.word(0)) || p.at(",", ".", "(", ")")) {
		text += p.take()
	}
	return text
}

// items reads arguments, parameters or members, and the closer after them. With no closer it reads to the tag's end.
func (p *parser) items(closer string) string {
	var text strings.Builder
	for !p.at(closer) && !p.failed {
		switch {
		case p.at(",", ":", "="):
			text.WriteString(p.take())
		case p.at("**"):
			text.WriteString(p.take() + p.expression().counted())
		default:
			item := p.expression()
			if closer == "}" && p.at(":") { // The engine makes text of a key.
				item.text = item.counted()
			}
			text.WriteString(" " + item.text)
		}
	}
	if closer != "" {
		text.WriteString(p.take())
	}
	return text.String()
}

func (p *parser) expression() operand { return p.series(p.condition, "if", "else") }

// condition reads an expression that has no "if".
func (p *parser) condition() operand { return p.series(p.comparison, "and", "or") }

// series reads operands with operators between them that make nothing large.
func (p *parser) series(next func() operand, operators ...string) operand {
	o := next()
	for p.at(operators...) {
		o = operand{text: o.text + " " + p.take() + " " + next().text}
	}
	return o
}

func (p *parser) comparison() operand {
	if p.at("not") {
		return operand{text: p.take() + " " + p.comparison().text}
	}
	done, left := "", p.sum()
	for p.at("==", "!=", "<", ">", "<=", ">=", "in", "not") {
		operator := ""
		if p.at("not") {
			operator = p.take()
		}
		operator += p.take()
		right := p.sum()
		if !right.literal { // A comparison walks no further than its smaller side.
			left.text = left.bounded()
		}
		done, left = done+left.text+" "+operator+" ", right
	}
	if done == "" {
		return left
	}
	return operand{text: done + left.text}
}

func (p *parser) sum() operand {
	o := p.product()
	for p.at("~", "+", "-") {
		switch operator, right := strings.TrimSpace(p.take()), p.product(); {
		case operator == "-":
			o = operand{text: o.text + " - " + right.text, paid: true}
		case operator == "~" || o.literal || o.paid || right.literal || right.paid:
			o = operand{text: o.counted() + " " + operator + " " + right.counted(), paid: true}
		default: // They may be lists, whose members are not copied.
			o = operand{text: wrap(meterHold, o.text) + " + " + wrap(meterAdd, right.text)}
		}
	}
	return o
}

func (p *parser) product() operand {
	power := func() operand { return p.series(p.unary, "**") }
	o := power()
	for p.at("*", "%", "/", "//") {
		operator, right := strings.TrimSpace(p.take()), power().text
		switch operator {
		case "*":
			o.text, right = wrap(meterHold, o.text), wrap(meterRepeat, right)
		case "%":
			o.text, right = wrap(meterHold, o.text), wrap(meterFormat, right)
		}
		o = operand{text: o.text + " " + operator + " " + right}
	}
	return o
}

func (p *parser) unary() operand { return p.postfix(p.signed(), true) }

// signed reads an operand up to its filters, which apply after its signs.
func (p *parser) signed() operand {
	if p.at("-", "+") {
		sign, o := p.take(), p.signed()
		return operand{text: sign + o.text, literal: o.literal}
	}
	return p.postfix(p.atom(), false)
}

func (p *parser) atom() operand {
	switch word := p.rest.word(0); {
	case word == "(":
		return operand{text: p.take() + p.items(")")}
	case word == "[":
		return operand{text: p.take() + p.items("]")}
	case word == "{":
		return operand{text: p.take() + p.items("}")}
	case isString(word):
		o := operand{literal: true}
		for isString(p.rest.word(0)) {
			o.text += p.take()
		}
		return o
	default:
		p.failed = p.failed || !isName(word) && !isNumber(word)
		return operand{text: p.take(), literal: isNumber(word)}
	}
}

// postfix reads the attributes, indices and calls after an operand, and if asked its filters and tests too.
func (p *parser) postfix(o operand, filters bool) operand {
	for !p.failed {
		switch {
		case p.at("."):
			o = p.attribute(o)
		case p.at("["):
			o = p.subscript(o)
		case p.at("("):
			o = operand{text: wrap(meterCall, o.text) + p.take() + p.items(")"), isCall: true}
		case filters && p.at("|"):
			o = p.filter(o)
		case filters && p.at("is"):
			o = p.test(o)
		default:
			return o
		}
	}
	return o
}

func (p *parser) attribute(o operand) operand {
	p.take()
	word := p.take()
	switch name := strings.TrimSpace(word); name {
	case "append", "insert", "pop", "update": // transformers' sandbox forbids these too.
		return operand{text: o.text + "." + reserved + name}
	case "format", "replace", "split":
		return operand{text: wrap(meterMethod, wrap(meterHold, o.text)+"."+name)}
	default:
		return operand{text: o.text + " ." + word} // The space keeps it apart from a number.
	}
}

func (p *parser) subscript(o operand) operand {
	text := o.text + p.take()
	if !p.at(":") {
		key := p.expression()
		if p.at("]") {
			return operand{text: text + key.bounded() + p.take()}
		}
		text += key.text
	}
	return operand{text: wrap(meterSlice, text+p.items("]"))}
}

func (p *parser) filter(o operand) operand {
	p.take()
	name, rest := strings.TrimSpace(p.take()), ")"
	p.failed = p.failed || !isName(name)
	if p.at("(") {
		p.take()
		rest = p.items(")")
	}
	if slices.Contains([]string{"count", "d", "default", "length", "safe"}, name) { // These make nothing.
		return operand{text: o.text + "|" + name + "(" + rest}
	}
	if rest != ")" {
		rest = "," + rest
	}
	return operand{text: meterFilter + "('" + name + "', " + o.text + rest, paid: makesText(name)}
}

func (p *parser) test(o operand) operand {
	test := " " + p.take()
	if p.at("not") {
		test += p.take()
	}
	test += p.take()
	switch word := p.rest.word(0); {
	case word == "(":
		return operand{text: o.bounded() + test + p.take() + p.items(")")}
	case p.at("and", "or", "if", "else", "in", "recursive") || !isName(word) && !isNumber(word) && !isString(word):
		return operand{text: o.text + test}
	}
	return operand{text: o.bounded() + test + "(" + p.signed().text + ")"}
}
