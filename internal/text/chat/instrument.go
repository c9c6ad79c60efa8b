package chat

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxTagWords bounds how deep the engine's parser recurses.
const maxTagWords = 4096

var (
	// tagOpener matches the start of a tag with its white space control.
	tagOpener = regexp.MustCompile(`\{[{%#][-+]?`)
	// rawEnd takes for white space all that the engine does.
	rawEnd = regexp.MustCompile(strings.ReplaceAll(`\{% [-+]* endraw [-+]* %\}`, " ", `[\s\v\pZ\x85]*`))
)

// instrument rewrites a template so that it reports to a meter, with no change to its output.
func instrument(text string) (string, error) {
	var w rewriter
	for {
		at := tagOpener.FindStringIndex(text)
		if at == nil {
			break
		}
		kind := text[at[0]+1]
		text = w.copy(text, at[1])
		if kind == '#' {
			end, _ := firstOf(text, []string{"#}"})
			text = w.copy(text, end)
			continue
		}
		t, rest, closed := readTag(text, kind)
		if !closed {
			return "", fmt.Errorf("the tag with %.40q is not closed", text)
		}
		if err := w.rewrite(t, kind); err != nil {
			return "", err
		}
		text = rest
		if kind == '%' && t.word(0) == "raw" {
			if at := rawEnd.FindStringIndex(text); at != nil {
				text = w.copy(text, at[0])
			}
		}
	}
	return strings.Join(w.parts, "") + text, nil
}

// A rewriter collects an instrumented template.
type rewriter struct {
	parts []string
	cost  int // the bytes that running each part once may take, apart from those that the parts report
	open  []body
}

// A body is that of a loop, a macro or a branch whose end has not been read.
type body struct {
	part    int // the index of the part that is to state its cost
	start   int // the rewriter's cost where it starts
	repeats bool
}

// copy takes the first n bytes of text as they are and returns the others.
func (w *rewriter) copy(text string, n int) string {
	w.parts = append(w.parts, text[:n])
	w.cost += n
	return text[n:]
}

// rewrite adds a tag of the kind that opens with "{" and that byte.
func (w *rewriter) rewrite(t tag, kind byte) error {
	if len(t) > maxTagWords {
		return fmt.Errorf("a tag is longer than the limit of %d words", maxTagWords)
	}
	for i := range t {
		if strings.HasPrefix(t.word(i), reserved) {
			return fmt.Errorf("the name %.40s is reserved", t.word(i))
		}
	}
	p := parser{rest: t}
	if kind == '{' {
		w.parts = append(w.parts, " "+p.expression().counted())
	} else {
		w.statement(&p)
	}
	w.cost += len(t.String()) + t.bytes()
	if p.failed || len(p.rest) > 0 {
		return fmt.Errorf("the tag with %.60q is not understood", strings.TrimSpace(t.String()))
	}
	return nil
}

// statement adds a statement. A body that it opens reports each time that it is entered.
func (w *rewriter) statement(p *parser) {
	keyword := p.rest.word(0)
	text := p.take()
	switch keyword {
	case "if", "elif":
		text += " " + p.expression().text
	case "set":
		text += p.names("=")
		if p.at("=") {
			text += p.take() + p.items("")
		}
	case "filter":
		// The engine puts the block's text before the filters. This way the text is also their first argument.
		p.rest = append(tag{"|"}, p.rest...)
		text += " safe is string and " + p.postfix(operand{text: filterBody}, true).text
	case "for":
		text += p.names("in") + p.expect("in") + " " + wrap(meterLoop, p.condition().text) + " "
		if p.at("if") {
			text += p.take() + " " + p.expression().text
		}
		if p.at("recursive") {
			text += " " + p.take()
		}
	case "macro":
		text += p.names("(") + p.expect("(") + p.items(")")
	case "call":
		if p.at("(") {
			text += p.take() + p.names(")") + p.expect(")")
		}
		call := p.expression()
		text, p.failed = text+" "+call.text, p.failed || !call.isCall
	case "block", "endblock", "endmacro":
		text += p.names("")
	}
	w.parts = append(w.parts, text)
	w.track(keyword)
}

// track makes the body that a keyword opens report its cost, which is known once another keyword closes it.
func (w *rewriter) track(keyword string) {
	// A short branch is paid for by the body around it, taken or not, which is quicker than reporting.
	const longBranch = 512
	switch last := len(w.open) - 1; keyword {
	case "elif", "else", "endif", "endfor", "endmacro", "endcall":
		if last < 0 {
			break
		}
		b := w.open[last]
		w.open = w.open[:last]
		if cost := w.cost - b.start; b.repeats || cost >= longBranch {
			// The tag's own closer ends the endif, so it trims the same white space.
			w.parts[b.part], w.cost = " %}{% if "+wrap(meterStep, strconv.Itoa(cost))+" %}{% endif", b.start
		}
	}
	switch keyword {
	case "if", "elif", "else", "for", "macro", "call":
		w.parts = append(w.parts, "")
		w.open = append(w.open, body{len(w.parts) - 1, w.cost, keyword == "for" || keyword == "macro" || keyword == "call"})
	}
}
