package chat

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A piece is a text or a number of a row that must reach the rendered text.
type piece struct {
	text   string
	kind   kind
	turn   *turn       // nil for a tool or a document
	isText bool        // it is the turn's own text, or a part of that
	key    string      // that of its field, or name or arguments in a call
	number int         // that of its call
	whole  jinja.Value // its tool or document
	need   need
}

// A need says how much a piece's mark helps to find the turns. A mark can change what a template does, as when that
// tests how a text begins, and then the pieces of least need go without.
type need int

const (
	needless  need = iota // it is blank, a number, or no part of a turn
	prompting             // it is in a turn that only leads up to an answer
	naming                // it is the name of a call
	needed
)

// owner returns the turn whose speaker wrote a piece, or nil.
func (p *piece) owner() *turn {
	if p.key == inlineResults {
		return nil
	}
	return p.turn
}

// A mark is a nonce, the index of a piece, and one of these. It is a whole number, so no filter or escape changes it.
const (
	opens    = '1'
	closes   = '2'
	replaces = '3'

	indexDigits = 8
)

// unusedNonce returns digits that a text lacks. Only the first is a 9, so no digits before them can make them seem to
// start earlier. The result of encoding does not depend on them.
func unusedNonce(text string) string {
	const least = 9 * 9 * 9 * 9 * 9 * 9 * 9 // of the numbers that have eight digits in base 9
	for {
		if nonce := "9" + strconv.FormatInt(least+rand.Int64N(8*least), 9); !strings.Contains(text, nonce) {
			return nonce
		}
	}
}

// A marking lists the pieces of a conversation, and marks those of some need. A nil one changes nothing.
type marking struct {
	nonce    string
	least    need
	allTurns bool // the endings of turns that are not trained are sought too
	pieces   []piece
}

// stem returns the last piece's mark without its last digit.
func (m *marking) stem() string {
	const zeros = "00000000"
	index := strconv.Itoa(len(m.pieces) - 1)
	return m.nonce + zeros[len(index):indexDigits] + index
}

// add lists a piece, and reports whether to mark it.
func (m *marking) add(p piece, isNumber bool) bool {
	switch t := p.owner(); {
	case t == nil || isNumber || isBlank(p.text):
		p.need = needless
	case p.kind == toolCalls && p.key == "name":
		p.need = naming
	case t.trained || m.allTurns || t.role == assistant || t.role == tool:
		p.need = needed
	default:
		p.need = prompting
	}
	m.pieces = append(m.pieces, p)
	return p.need >= m.least
}

// text returns a piece's text between marks. They replace its outer white space, which templates often trim.
func (m *marking) text(p piece, text string) string {
	// A blank text is marked only where it is all of a turn's text, which must be found for its ending.
	if m == nil || isBlank(text) && (!p.isText || len(p.turn.calls) > 0 || text != p.turn.text) {
		return text
	}
	p.text = text
	if !m.add(p, false) {
		return text
	}
	stem := m.stem()
	return stem + string(opens) + strings.TrimSpace(text) + stem + string(closes)
}

// value returns a value in which each text, number and truth value is a piece.
func (m *marking) value(p piece, v jinja.Value) jinja.Value {
	switch {
	case m == nil || v.IsNone():
		return v
	case v.IsString():
		return jinja.NewString(m.text(p, v.AsString()))
	case v.IsList() || v.IsDict():
		return mapMembers(v, func(member jinja.Value) jinja.Value { return m.value(p, member) })
	}
	p.text = toJSON(v)
	if !m.add(p, true) {
		return v
	}
	n, _ := strconv.ParseInt(m.stem()+string(replaces), 10, 64) // A mark has 18 digits.
	return jinja.NewInt(n)
}

// longest returns a value whose longest text is a piece. That stands for the whole, as templates may omit the rest.
func (m *marking) longest(p piece, v jinja.Value) jinja.Value {
	texts := textsIn(v)
	if m == nil || len(texts) == 0 {
		return v
	}
	longest, found := slices.MaxFunc(texts, func(a, b string) int { return len(a) - len(b) }), false
	var visit func(jinja.Value) jinja.Value
	visit = func(v jinja.Value) jinja.Value {
		if v.IsString() && !found && strings.TrimSpace(v.AsString()) == longest {
			found = true
			return m.value(p, v)
		}
		return mapMembers(v, visit)
	}
	return visit(v)
}

// mapMembers returns a copy of a list or an object with each member replaced, and any other value as it is.
func mapMembers(v jinja.Value, replace func(jinja.Value) jinja.Value) jinja.Value {
	switch {
	case v.IsList():
		v = listOf(slices.Clone(v.AsList().Items)...)
		for i, item := range v.AsList().Items {
			v.AsList().Items[i] = replace(item)
		}
	case v.IsDict():
		v = without(v)
		for _, key := range v.AsDict().Keys {
			v.AsDict().Set(key, replace(get(v, key)))
		}
	}
	return v
}
