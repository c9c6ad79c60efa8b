package chat

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// A Call is one that a model wrote. Its arguments are a JSON object.
type Call struct{ Name, Arguments string }

// Calls reads calls of some tools in a template's format. It is safe for concurrent use.
type Calls struct {
	format *callFormat
	tools  map[string]jinja.Value // the schemas of their parameters, by name
	begun  string                 // the start of a call, if the prompt ends with one
}

func newCalls(format *callFormat, tools []jinja.Value) *Calls {
	c := &Calls{format: format, tools: map[string]jinja.Value{}}
	for _, tool := range tools {
		if function := functionOf(tool); get(function, "name").IsString() {
			c.tools[get(function, "name").AsString()] = get(get(function, "parameters"), "properties")
		}
	}
	return c
}

func (c *Calls) offers(name string) bool {
	_, ok := c.tools[name]
	return ok
}

// Uses reports whether a token is part of the format, so that calls cannot be read from a text that lacks it.
func (c *Calls) Uses(token string) bool {
	return slices.ContainsFunc(c.format.links, func(l link) bool { return strings.Contains(l.text, token) })
}

// A callParser follows a format's links through a text.
type callParser struct {
	*Calls
	at   slot
	rest string

	names     []string
	arguments []jinja.Value
	key       string
}

// parse returns the whole calls that a text starts with, if any, and what follows them.
func (c *Calls) parse(text string) (calls []Call, rest string) {
	p, whole := callParser{Calls: c, rest: text}, 0
	rest = text
	for {
		for _, l := range c.format.links {
			if after, ok := passOver(p.rest, l.text); ok && l.from == p.at && l.to == endSlot {
				whole, rest = len(p.names), after
				break
			}
		}
		if !slices.ContainsFunc(c.format.links, p.follow) {
			break
		}
	}
	for i, name := range p.names[:whole] {
		calls = append(calls, Call{name, toJSON(p.arguments[i])})
	}
	return calls, rest
}

// follow goes along a link if the text has it next, and then the slot that it leads to.
func (p *callParser) follow(l link) bool {
	if l.from != p.at || l.to == endSlot {
		return false
	}
	text, ok := passOver(p.rest, l.text)
	if !ok {
		return false
	}
	rest, ok := p.read(l, text)
	if ok {
		p.at, p.rest = l.to, rest
	}
	return ok
}

// passOver returns what follows a link's text. Models are loose about the space in it, so none is compared.
func passOver(text, link string) (rest string, ok bool) {
	for _, c := range link {
		if unicode.IsSpace(c) {
			continue
		}
		text, ok = strings.CutPrefix(trimLeft(text), string(c))
		if !ok {
			return "", false
		}
	}
	return text, true
}

// read reads the slot that a link leads to. It changes nothing unless it succeeds.
func (p *callParser) read(l link, text string) (rest string, ok bool) {
	if l.to == objectSlot {
		object, rest, ok := readLiteral(text, p.format.quote)
		return rest, ok && p.addObject(object)
	}
	if l.to == nameSlot || l.to == idSlot || l.to == keySlot {
		r := literalReader{rest: text}
		word := r.word()
		if l.to == keySlot && word != "" {
			p.key = word
		}
		return r.rest, word != "" && (l.to != nameSlot || p.add(word, jinja.NewDict()))
	}
	if len(p.names) == 0 {
		return "", false
	}
	var value jinja.Value
	if l.to == textSlot || l.to == rawSlot {
		value, rest, ok = p.readBare(l, text)
	} else {
		value, rest, ok = readLiteral(text, p.format.quote)
	}
	switch last := &p.arguments[len(p.names)-1]; {
	case !ok || l.to == argumentsSlot && !value.IsDict():
		return "", false
	case l.to == argumentsSlot:
		*last = value
	default:
		last.AsDict().Set(p.key, value)
	}
	return rest, true
}

func (p *callParser) add(name string, arguments jinja.Value) bool {
	if !p.offers(name) || !arguments.IsDict() {
		return false
	}
	p.names, p.arguments = append(p.names, name), append(p.arguments, arguments)
	return true
}

// addObject adds a call that is one object. Models mix up the usual keys of its arguments, and may put those in quotes.
func (p *callParser) addObject(object jinja.Value) bool {
	name := get(object, p.format.nameKey)
	arguments := get(object, firstFilled(object, p.format.argumentsKey, "arguments", "parameters"))
	if arguments.IsString() {
		parsed, rest, ok := readLiteral(arguments.AsString(), "")
		if ok && isBlank(rest) {
			arguments = parsed
		}
	}
	if object.IsDict() && len(object.AsDict().Keys) == 1 {
		arguments = jinja.NewDict()
	}
	return name.IsString() && p.add(name.AsString(), arguments)
}

// readBare reads a value that runs up to the next link. It keeps all space but that which the links have beside it.
func (p *callParser) readBare(l link, text string) (value jinja.Value, rest string, ok bool) {
	text = strings.TrimPrefix(text, l.text[len(strings.TrimRightFunc(l.text, unicode.IsSpace)):])
	for at, c := range text {
		for _, next := range p.format.links {
			words := trimLeft(next.text)
			if next.from != l.to || !strings.HasPrefix(words, string(c)) {
				continue
			}
			if _, found := passOver(text[at:], words); found {
				bare := strings.TrimSuffix(text[:at], strings.TrimSuffix(next.text, words))
				return p.typed(bare, l.to), text[at:], true
			}
		}
	}
	return value, "", false
}

// typed returns the value that a bare text stands for.
func (p *callParser) typed(bare string, s slot) jinja.Value {
	schema := get(p.tools[p.names[len(p.names)-1]], p.key)
	v, rest, ok := readLiteral(bare, "")
	isNull := v.IsNone() && allows(schema, "null")
	if s == textSlot || !ok || !isBlank(rest) || v.IsString() || allows(schema, "string") && !isNull {
		return jinja.NewString(bare)
	}
	return v
}

// allows reports whether a JSON schema names a type.
func allows(schema jinja.Value, name string) bool {
	if !schema.IsDict() {
		return false
	}
	choices := slices.Concat(listIn(get(schema, "anyOf")), listIn(get(schema, "oneOf")))
	return slices.ContainsFunc(listIn(get(schema, "type")), jinja.NewString(name).Equals) ||
		slices.ContainsFunc(choices, func(choice jinja.Value) bool { return allows(choice, name) })
}
