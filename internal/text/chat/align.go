package chat

import (
	"strconv"
	"strings"
)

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
