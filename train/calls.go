package train

import (
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// A caller parts an answer to a prompt with tools into its text and its calls.
type caller struct {
	stream *chat.CallStream
	hider  *strings.Replacer // removes the special tokens that were spelt only for the calls' sake
	text   strings.Builder
	calls  []Call
}

func (g *Generator) newCallers(r Request, n int) []caller {
	var hidden []string
	for _, id := range g.format.Tokenizer.Specials() {
		if token := g.format.Tokenizer.Token(id); r.SkipSpecialTokens && r.Prompt.calls.Uses(token) {
			hidden = append(hidden, token, "")
		}
	}
	callers, hider := make([]caller, n), strings.NewReplacer(hidden...)
	for i := range callers {
		callers[i].stream, callers[i].hider = r.Prompt.calls.Stream(), hider
	}
	return callers
}

// sift leaves a piece only the text that is known to be no call. The last piece gets the calls.
func (c *caller) sift(p *Piece) {
	text := c.stream.Add(p.Text)
	if p.Last {
		rest, calls := c.stream.End()
		for _, call := range calls {
			c.calls = append(c.calls, Call(call))
		}
		text += rest
	}
	p.Text, p.Calls = c.hider.Replace(text), c.calls
	c.text.WriteString(p.Text)
}
