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

// A showing is one appearance of a piece in a marked text.
type showing struct {
	piece  int
	inside string // what is between its marks
	after  string // the template's text up to the next showing
	span          // its place in the real text, once that is known
}

// cut returns the showings in a marked text, and the text before them. A piece that has lost one mark is not shown.
func (m *marking) cut(text string) (before string, showings []showing) {
	chunks := strings.Split(text, m.nonce)
	read := func(i int) (index int, side byte, rest string) {
		if i == len(chunks) {
			return 0, 0, ""
		}
		chunk := chunks[i]
		index, err := strconv.Atoi(chunk[:min(indexDigits, len(chunk))])
		if err != nil || len(chunk) <= indexDigits || index < 0 || index >= len(m.pieces) {
			return 0, 0, chunk
		}
		return index, chunk[indexDigits], chunk[indexDigits+1:]
	}
	showings = make([]showing, 1, 1+len(chunks)/2)
	showings[0].after = chunks[0]
	for i := 1; i < len(chunks); i++ {
		index, side, rest := read(i)
		switch next, nextSide, after := read(i + 1); {
		case side == replaces:
			showings = append(showings, showing{piece: index, after: rest})
		case side == opens && nextSide == closes && next == index:
			showings = append(showings, showing{piece: index, inside: rest, after: after})
			i++
		default:
			showings[len(showings)-1].after += rest
		}
	}
	return showings[0].after, showings[1:]
}

// tail returns what follows the last mark in a text.
func (m *marking) tail(text string) string {
	if _, after, found := strings.CutLast(text, m.nonce); found {
		return after[min(indexDigits+1, len(after)):]
	}
	return text
}

// align finds the place of each showing in the real text. It fails if the marks changed the template's own text.
func (m *marking) align(text, before string, showings []showing) bool {
	at, ok := len(before), strings.HasPrefix(text, before)
	for i := range showings {
		if !ok {
			break
		}
		s := &showings[i]
		var length int
		length, ok = s.measure(m.pieces[s.piece].text, text[at:], i == len(showings)-1)
		s.span = span{at, at + length}
		at += length + len(s.after)
	}
	return ok && at == len(text)
}

// measure returns how long a piece with that text is at the start of rest, where it has its outer white space again.
func (s *showing) measure(text, rest string, last bool) (length int, ok bool) {
	const spaceBytes = 64 // The most that a template makes of one byte of white space.
	limit := min(len(rest), max(len(s.inside), len(text))+spaceBytes*(len(text)-len(strings.TrimSpace(text))))
	fits := func(n int) bool { return 0 <= n && n <= limit && strings.HasPrefix(rest[n:], s.after) }
	if last {
		return len(rest) - len(s.after), fits(len(rest) - len(s.after))
	}
	if strings.HasPrefix(rest, text) && fits(len(text)) {
		return len(text), true
	}
	start := strings.Index(rest[:limit], s.inside) + len(s.inside)
	if start < len(s.inside) { // A filter treats the first letter differently, or the like.
		if fits(len(s.inside)) {
			return len(s.inside), true
		}
		start = 0
	}
	more := strings.Index(rest[start:min(len(rest), limit+len(s.after))], s.after)
	return start + more, more >= 0
}
