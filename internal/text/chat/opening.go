package chat

import (
	"sort"
	"strings"
)

// An opening is the text between the last piece before an answer and the point where the model starts to write.
type opening struct {
	header string // what every answer follows
	prompt string // what the generation prompt has after that
	plain  string // what a plain answer in an earlier turn has after that
}

// A gap is the template's text before an answer's first piece, with the role of the turn before it.
type gap struct{ role, text string }

// answerStart returns where the model starts to write an answer. between runs from the last piece of the previous turn
// in the text to the answer's first piece. The answer follows the turns up to an index.
func (l *locator) answerStart(between span, previous *turn, before int, empty bool) int {
	g := gap{text: l.text[between.start:between.end]}
	if before > 0 {
		g.role = l.turns[before-1].role
	}
	o := l.openingOf(g, before)
	adjacent := before > 0 && previous == &l.turns[before-1]
	shared := sharedStart(g.text, o.header)
	if _, ends := l.eot.at(g.text, shared); empty && adjacent && shared > 0 && ends {
		return between.start + shared // Some templates give an empty answer only the start of the header.
	}
	at := between.start + o.headerEnd(g.text, adjacent)
	if strings.HasPrefix(l.text[at:], o.prompt) {
		return at + len(o.prompt)
	}
	// No prompt leads to this text, as when the prompt opens reasoning and the template removes that from the turn.
	rest := l.text[at:between.end]
	return at + max(sharedStart(rest, o.prompt), sharedStart(rest, o.plain))
}

// headerEnd returns where the header ends in a gap. Unless the gap is known to start where the header does, only the
// header's end is sought: it may start with the id of a result, which differs each time.
func (o opening) headerEnd(gap string, adjacent bool) int {
	const telling = 4 // Fewer bytes may be the end of any tag.
	if adjacent && strings.HasPrefix(gap, o.header) {
		return len(o.header)
	}
	switch end := longestSuffixIn(gap, o.header); {
	case !adjacent:
		return strings.LastIndex(gap, end) + len(end)
	case len(end) >= min(telling, len(o.header)):
		return strings.Index(gap, end) + len(end)
	}
	return sharedStart(gap, o.header)
}

// openingOf returns the opening of an answer that follows the turns up to an index. Unless the probes met the same gap,
// it asks the template, once for each role: a row's variables or its system message may change the prompt.
func (l *locator) openingOf(g gap, before int) opening {
	if o, ok := l.openings[g]; ok && len(l.variables) == 0 {
		return o
	}
	o, ok := l.rowOpenings[g.role]
	if !ok {
		o = l.askOpening(before)
		if l.rowOpenings == nil {
			l.rowOpenings = map[string]opening{}
		}
		l.rowOpenings[g.role] = o
	}
	if l.passed != nil {
		l.passed[g] = o
	}
	return o
}

func (l *locator) askOpening(before int) opening {
	c, m := l.conversation, &marking{nonce: l.nonce}
	c.turns = c.turns[:before]
	in := l.style.dress(c, m)
	prompt, err := l.template.prompt(in)
	if err != nil || before == 0 {
		return l.usual
	}
	answer := unusedNonce(prompt)
	answered, err := l.template.render(in.then(assistant, answer).then(user, "?"))
	if err != nil || !strings.Contains(answered, answer) {
		answered, _ = l.template.render(in.then(assistant, answer)) // If this fails too, the answer is not found.
	}
	plain, _, found := strings.Cut(answered, answer)
	if !found {
		return opening{header: m.tail(prompt)}
	}
	prompt, plain = m.tail(prompt), m.tail(plain)
	n := sharedStart(prompt, plain)
	if end := sharedEnd(prompt, plain); len(end) > n { // They differ in how they close the turn before.
		return opening{header: end}
	}
	return opening{prompt[:n], prompt[n:], plain[n:]}
}

// learnOpenings spares ordinary rows the renderings of askOpening.
func (e *Encoder) learnOpenings() {
	question, answer := newTurn(user, "?"), newTurn(assistant, "!")
	inline := answer
	inline.thought = thought{"!", thinkOpen, thinkClose}
	apart := answer
	apart.thought = thought{text: "!"}
	passed := map[gap]opening{}
	for _, c := range []conversation{
		exchange(answer, question, answer), exchange(inline, question, inline), exchange(apart, question, apart),
		toolExchange(callTurn(), newTurn(tool, "!"), callTurn(), newTurn(tool, "!"), answer, question, answer),
	} {
		c = e.style.settled(c)
		for i := range c.turns {
			c.turns[i].trained = true
		}
		text, err := e.template.render(e.style.dress(c, nil))
		if err != nil {
			continue
		}
		l := locator{Encoder: e, conversation: c, text: text, passed: passed}
		_, _ = l.locate() // A probe that the template cannot show teaches nothing.
		if e.usual == (opening{}) {
			e.usual = l.rowOpenings[user]
		}
	}
	e.openings = passed
}

// sharedStart returns the length of the start that two texts share, short of any tag in which they part.
func sharedStart(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	if at := strings.LastIndexAny(a[:n], "<>[]"); n < min(len(a), len(b)) && at >= 0 && (a[at] == '<' || a[at] == '[') {
		return at
	}
	return n
}

// sharedEnd returns the end that two texts share.
func sharedEnd(a, b string) string {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return a[len(a)-n:]
}

// longestSuffixIn returns the longest end of another text that a text has anywhere.
func longestSuffixIn(text, other string) string {
	return other[sort.Search(len(other), func(i int) bool { return strings.Contains(text, other[i:]) }):]
}
