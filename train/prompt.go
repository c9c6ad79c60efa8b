package train

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/text/chat"
)

// Prompt is what a model reads, in tokens. With only Tokens set, the answer continues them.
type Prompt struct {
	Tokens []int32

	asks  bool        // the answer is the model's own turn, if it was trained to take one
	calls *chat.Calls // nil unless tools are on offer
}

// ToolChoice says whether an answer has to call a tool. The zero value leaves that to the model.
type ToolChoice struct {
	// Required begins the answer with a call, for the model to complete.
	Required bool
	// Name, unless empty, is the tool that a required call is of.
	Name string
}

// Call is a model's call of a tool.
type Call struct {
	Name string `json:"name"`
	// Arguments is a JSON object.
	Arguments string `json:"arguments"`
}

// EncodeText returns the prompt that has the model continue a text, without any template.
func (g *Generator) EncodeText(text string) (Prompt, error) {
	if !utf8.ValidString(text) {
		return Prompt{}, errors.New("the prompt is not UTF-8; convert it")
	}
	ids, err := g.format.EncodeText(text)
	return Prompt{Tokens: ids}, err
}

// EncodeChat returns the prompt of a JSON object with OpenAI's messages, and with any tools and chat_template_kwargs. It
// fails if the model would not see all of them. If there are tools, an answer to the prompt may have Calls.
func (g *Generator) EncodeChat(conversation []byte, must ToolChoice) (Prompt, error) {
	return g.encodeRow(conversation, chat.Asking{MustCall: must.Required, Tool: must.Name})
}

func (g *Generator) encodeRow(row []byte, how chat.Asking) (Prompt, error) {
	p, err := g.format.EncodeRow(row, how)
	return Prompt{Tokens: p.IDs, asks: true, calls: p.Calls}, err
}

// Decode returns the text of tokens, with any special ones.
func (g *Generator) Decode(tokens []int32) string { return g.format.Decode(tokens) }

// TokenBytes returns what a token stands for, which may be part of a character, and whether it is a special token.
func (g *Generator) TokenBytes(token int32) (text []byte, special bool) {
	return g.format.Tokenizer.Bytes(token), g.format.Tokenizer.IsSpecial(token)
}

// prepare returns a request as the batcher takes it, with its prompt in tokens.
func (g *Generator) prepare(r *Request, seeds []uint64) (request infer.Request, err error) {
	if err := r.Validate(); err != nil {
		return request, err
	}
	if len(r.Prompt.Tokens) == 0 {
		r.Prompt = Prompt{asks: true}
		r.Prompt.Tokens, err = g.format.Encode(turns(r.Messages))
	} else if len(r.Messages) > 0 {
		err = errors.New("the request has both Messages and a Prompt; set one of them")
	}
	if err != nil {
		return request, err
	}
	request = g.format.Request(r.Prompt.Tokens)
	request.Seeds, request.Continues = seeds, request.Continues || !r.Prompt.asks
	if r.IgnoreEndings {
		request.StopTokens, request.StopTexts = nil, nil
	}
	request = r.applyTo(request)
	if r.SkipSpecialTokens {
		g.skipSpecialTokens(&request, r.Prompt.calls)
	}
	return request, nil
}

// skipSpecialTokens has an answer spelt without them, but for those that its calls or its stop texts are made of.
func (g *Generator) skipSpecialTokens(request *infer.Request, calls *chat.Calls) {
	t, stops := g.format.Tokenizer, strings.Join(request.StopTexts, "\n")
	skipped := func(id int32) bool {
		return t.IsSpecial(id) && !strings.Contains(stops, t.Token(id)) && (calls == nil || !calls.Uses(t.Token(id)))
	}
	request.Spell = func(ids []int32) string { return t.Decode(slices.DeleteFunc(slices.Clone(ids), skipped), false) }
}
