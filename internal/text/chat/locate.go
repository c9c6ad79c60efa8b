package chat

import (
	"errors"
	"fmt"
	"strings"
)

// A locator accounts for the pieces of a conversation in its text, and finds its turns there.
type locator struct {
	*Encoder
	conversation
	text, nonce string
	forgetful   bool               // the template left out the reasoning of earlier turns
	rowOpenings map[string]opening // by the role of the turn before
	passed      map[gap]opening    // if it is not nil, each opening that is found is added
}

// A stretch is text that one speaker wrote: all but the header before it and the ending after it. A turn has two if the
// template puts the results of its calls within it.
type stretch struct {
	turn *turn // nil for tools and documents
	span
	open  bool // the template's text after its last piece is the speaker's too, as that which closes a call is
	empty bool // it has no piece
}

var errUnsteady = errors.New("the chat template shows other turns differently when one changes, " +
	"so the turns cannot be located in the text; use another chat_template")

// locate returns the stretches of the turns, in the order of the text.
func (l *locator) locate() ([]stretch, error) {
	l.nonce = unusedNonce(l.text)
	var surveyed []bool // which pieces the template showed when all were marked
	for least := needless; least <= needed; least++ {
		m := &marking{nonce: l.nonce, least: least, allTurns: l.eot.policy == onAll || l.eos.policy == onAll}
		m.pieces = make([]piece, 0, len(l.turns))
		marked, err := l.template.render(l.style.dress(l.conversation, m))
		before, showings := m.cut(marked)
		if err == nil && m.align(l.text, before, showings) {
			if err := l.check(m.pieces, l.shown(m, showings, surveyed)); err != nil {
				return nil, err
			}
			return l.stretches(m.pieces, showings)
		}
		if err == nil && least == needless {
			surveyed = make([]bool, len(m.pieces))
			for _, s := range showings {
				surveyed[s.piece] = true
			}
		}
		if least == needed && surveyed != nil { // A loss says more about the row than the error below does.
			if err := l.check(m.pieces, surveyed); err != nil {
				return nil, err
			}
		}
	}
	return nil, errUnsteady
}

// shown returns which pieces the text has. One without marks must have been shown with them, and have its words there.
func (l *locator) shown(m *marking, showings []showing, surveyed []bool) []bool {
	shown := make([]bool, len(m.pieces))
	for _, s := range showings {
		shown[s.piece] = shown[s.piece] || l.template.holds(m.pieces[s.piece].text, s.inside, l.text[s.start:s.end])
	}
	if m.least == needless {
		return shown
	}
	all := countWords(l.text)
	for i, p := range m.pieces {
		if p.need < m.least {
			shown[i] = (surveyed == nil || surveyed[i]) && l.template.hasWords(all, p.text)
		}
	}
	return shown
}

// stretches returns those of the turns, given where their pieces are.
func (l *locator) stretches(pieces []piece, showings []showing) ([]stretch, error) {
	rough, err := l.gather(pieces, showings)
	if err != nil {
		return nil, err
	}
	index := make(map[*turn]int, len(l.turns))
	for i := range l.turns {
		index[&l.turns[i]] = i
	}
	rough = l.addEmptyAnswers(rough, index)
	found := make([]stretch, 0, len(rough))
	previous, floor := stretch{}, 0 // The stretch before ends with its last piece, and what its speaker wrote at floor.
	for i, s := range rough {
		if s.turn != nil && s.turn.role == assistant {
			// The turns before an answer include any results of its own calls that come before its text.
			before := index[s.turn]
			if previous.turn != nil {
				before = max(before, index[previous.turn]+1)
			}
			s.start = min(max(l.answerStart(span{previous.end, s.start}, previous.turn, before, s.empty), floor), s.end)
		}
		limit := len(l.text)
		if i+1 < len(rough) {
			limit = rough[i+1].start
		}
		if s.turn != nil && s.turn.trained && floor <= limit && !s.turn.value.IsUndefined() {
			l.widen(&s, span{floor, limit})
		}
		if s.empty {
			s.end = s.start
		}
		previous = s
		if s.open {
			if err := l.close(&s, limit); err != nil {
				return nil, err
			}
		}
		floor = s.end
		if s.turn != nil {
			found = append(found, s)
		}
	}
	return found, nil
}

// widen makes the stretch of a result that is not text cover its brackets and keys, if the template writes it as JSON or
// as Python would. Only its texts and numbers have marks.
func (l *locator) widen(s *stretch, within span) {
	for _, written := range []string{toJSON(s.turn.value), s.turn.value.String()} {
		if at := strings.Index(l.text[within.start:within.end], written); at >= 0 {
			start := within.start + at
			s.span, s.open = span{min(s.start, start), max(s.end, start+len(written))}, false
			return
		}
	}
}

// gather returns stretches that run from the first to the last of the pieces that a speaker wrote one after another.
func (l *locator) gather(pieces []piece, showings []showing) (rough []stretch, err error) {
	seen := make([]bool, len(pieces))
	rough = make([]stretch, 0, len(l.turns))
	for _, s := range showings {
		p, last := &pieces[s.piece], len(rough)-1
		t, again := p.owner(), seen[s.piece]
		seen[s.piece] = true
		continues := last >= 0 && rough[last].turn == t
		if again && (!p.isText || t.role != assistant || !t.trained) {
			continue // A call's name may head its result too.
		}
		if again {
			if _, ended := firstOf(l.text[rough[last].end:s.start], l.endings); ended || !continues {
				return nil, fmt.Errorf("%s: the chat template shows it twice; use another chat_template", t.place())
			}
		}
		if open := t != nil && !p.isText; continues {
			rough[last].end, rough[last].open = s.end, open
		} else {
			rough = append(rough, stretch{turn: t, span: s.span, open: open})
		}
	}
	return rough, nil
}

// addEmptyAnswers adds a stretch for each answer that has no marked piece, just before that of the next turn.
func (l *locator) addEmptyAnswers(rough []stretch, index map[*turn]int) []stretch {
	placed := make([]bool, len(l.turns))
	for _, s := range rough {
		if s.turn != nil {
			placed[index[s.turn]] = true
		}
	}
	all, next := make([]stretch, 0, len(l.turns)), 0
	addUpTo := func(end, at int) {
		for ; next < end; next++ {
			if t := &l.turns[next]; !placed[next] && t.role == assistant {
				all = append(all, stretch{turn: t, span: span{at, at}, open: true, empty: true})
			}
		}
	}
	for _, s := range rough {
		addUpTo(index[s.turn], s.start)
		all = append(all, s)
	}
	addUpTo(len(l.turns), len(l.text))
	return all
}

// close makes a stretch run on to the ending of its turn, which is before a limit.
func (l *locator) close(s *stretch, limit int) error {
	rest := l.text[s.end:limit]
	switch length, ended := firstOf(rest, l.endings); {
	case ended:
		s.end += length
	case !s.empty: // Some templates do not end a turn of calls, and put the results within it.
		closing := longestSuffixIn(rest, l.closing)
		s.end += strings.Index(rest, closing) + len(closing)
	case s.turn.trained && len(l.eot.texts) > 0:
		return l.lost(&piece{turn: s.turn})
	}
	return nil
}
