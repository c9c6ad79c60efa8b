package train

import (
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// A caller parts an answer to a prompt with tools into its text and its calls.
type caller struct {
	stream *chat.CallStream
	hides  func(token int32) string // returns a token's text if that was spelt only for the calls' sake
	hidden []string

	text  strings.Builder
	calls []Call
}

func (g *Generator) newCallers(r Request, n int) []caller {
	hides := func(token int32) string {
		if t := g.format.Tokenizer; r.SkipSpecialTokens && t.IsSpecial(token) && r.Prompt.calls.Uses(t.Token(token)) {
			return t.Token(token)
		}
		return ""
	}
	callers := make([]caller, n)
	for i := range callers {
		callers[i].stream, callers[i].hides = r.Prompt.calls.Stream(), hides
	}
	return callers
}

// sift leaves a piece only the text that is known to be no call. The last piece gets the calls.
func (c *caller) sift(p *Piece) {
	if text := c.hides(p.Token); text != "" && !slices.Contains(c.hidden, text) {
		c.hidden = append(c.hidden, text)
	}
	p.Text = c.stream.Add(p.Text)
	if p.Last {
		rest, calls := c.stream.End()
		for _, call := range calls {
			c.calls = append(c.calls, Call(call))
		}
		p.Text, p.Calls = p.Text+rest, c.calls
	}
	for _, text := range c.hidden {
		p.Text = strings.ReplaceAll(p.Text, text, "")
	}
	c.text.WriteString(p.Text)
}
