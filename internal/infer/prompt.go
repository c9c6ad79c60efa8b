package infer

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// The roles of messages. Only alpaca and custom rows have an input, which goes with the instruction before it.
const (
	systemRole    = "system"
	userRole      = "user"
	assistantRole = "assistant"
	inputRole     = "input"
)

// A Format puts a question to a model as training did, and knows how its answers end.
type Format struct {
	Tokenizer *tokenizer.Tokenizer
	// Template is set if the model was trained on conversations. Otherwise rows has the type of its first data set:
	// alpaca and custom rows have a prompt, and all others are plain text that the model continues.
	Template *chat.Encoder
	rows     dataset.Source
	parts    dataset.Parts

	StopTokens []int32  // those that ended a turn in training come first, then the model's own
	StopTexts  []string // endings that are not one token
}

// NewFormat goes by the config's first data set of conversations, as the saved template does, or else by its first of all.
// parts is what its other rows had. With no data sets, it goes by the model's own template, if there is one.
func NewFormat(c *config.Config, m *assemble.Model, parts dataset.Parts) (f *Format, err error) {
	sources := feed.Sources(c.Datasets)
	f = &Format{parts: parts}
	if len(sources) > 0 {
		f.rows = sources[0]
	}
	f.Tokenizer, err = m.Vocab.Tokenizer()
	if err != nil {
		return nil, err
	}
	options, named := c.ChatTemplate()
	isChat := func(s dataset.Source) bool { return s.Type == dataset.ChatTemplate }
	preformatted := f.rows.Type == "" || f.rows.Type == dataset.InputOutput
	if slices.ContainsFunc(sources, isChat) || parts.Messages || named && preformatted || c.IsModelOnly() {
		f.Template, err = chat.New(f.Tokenizer, m.TokenizerDir, options)
		if mayLack := c.IsModelOnly() && errors.Is(err, chat.ErrNoTemplate); err != nil && !mayLack {
			return nil, c.Errorf("chat_template", "%w", err)
		}
	}
	stops, err := m.Stops() // Answers end where those of the saved model do.
	f.StopTokens, f.StopTexts = stops.Tokens, stops.Texts
	return f, err
}

// plain reports whether the model continues text, and does not answer it.
func (f *Format) plain() bool {
	return f.Template == nil && f.rows.Type != dataset.Alpaca && f.rows.Type != dataset.Custom
}

// Converses reports whether a prompt shows the earlier turns.
func (f *Format) Converses() bool { return f.Template != nil || !f.plain() && f.parts.History }

// Text returns what the answer to the messages follows. Without a template, the tokenizer is still to add its BOS.
func (f *Format) Text(messages []chat.Message) (string, error) {
	switch q, err := readQuestion(messages); {
	case err != nil:
		return "", err
	case q.Input != "" && (f.Template != nil || f.plain()):
		return "", errors.New("only a model trained on alpaca or custom rows takes a separate input; put that text in the prompt")
	case f.Template != nil:
		return f.Template.Prompt(messages)
	case q.System != "" && f.rows.Type != dataset.Custom && (f.plain() || !f.parts.System):
		return "", errors.New("the rows that the model was trained on have no system prompt; leave it out")
	case f.plain():
		return q.Instruction, nil
	default:
		if !f.Converses() {
			q.History = nil
		}
		return f.rows.Prompt(q, f.eos()), nil
	}
}

// readQuestion returns the user's last question, with the latest system prompt and the questions that have been answered.
func readQuestion(messages []chat.Message) (q dataset.Question, _ error) {
	var answer *string
	asked := false
	for i, m := range messages {
		switch m.Role {
		case systemRole:
			q.System = m.Content
		case inputRole:
			q.Input = m.Content
		case assistantRole:
			answer = &m.Content
		case userRole:
			if asked && answer != nil {
				q.History = append(q.History, dataset.Turn{Instruction: q.Instruction, Input: q.Input, Output: *answer})
			}
			q.Instruction, q.Input, asked, answer = m.Content, "", true, nil
		default:
			return q, fmt.Errorf("message %d has the role %.40q; use system, user, assistant or input", i+1, m.Role)
		}
	}
	if !asked {
		return q, errors.New("there is no message from the user to answer")
	}
	return q, nil
}

// Encode returns the ids of the Text for the messages, with at most one BOS.
func (f *Format) Encode(messages []chat.Message) (ids []int32, err error) {
	for _, m := range messages {
		if !utf8.ValidString(m.Content) {
			return nil, fmt.Errorf("the %.40s message is not UTF-8; convert it", m.Role)
		}
	}
	text, err := f.Text(messages)
	if err != nil {
		return nil, err
	}
	if f.Template != nil {
		return f.encodeRendered(text)
	}
	return f.encodeInput(text)
}

// encodeRendered encodes what a template wrote, which has its own BOS.
func (f *Format) encodeRendered(text string) ([]int32, error) {
	return f.finish(f.Tokenizer.Append(nil, text))
}

// encodeInput encodes a text with the special tokens that the tokenizer adds, as training did.
func (f *Format) encodeInput(text string) ([]int32, error) {
	if f.plain() {
		return f.EncodeText(text)
	}
	ids, _, err := f.Tokenizer.AppendInput(nil, text, math.MaxInt32)
	return f.finish(ids, err)
}

// EncodeText returns the ids of a text that is to go on as it stands: with any BOS, and no EOS but its own.
func (f *Format) EncodeText(text string) ([]int32, error) {
	ids, _, err := f.Tokenizer.AppendInput(nil, text, math.MaxInt32)
	if eos, ok := f.Tokenizer.EOS(); ok && len(ids) > 1 && ids[len(ids)-1] == eos && !strings.HasSuffix(text, f.eos()) {
		ids = ids[:len(ids)-1]
	}
	return f.finish(ids, err)
}

func (f *Format) finish(ids []int32, err error) ([]int32, error) {
	ids = ids[tokenizer.SpareBOS(f.Tokenizer, ids):]
	if err == nil && len(ids) == 0 {
		err = errors.New("the prompt is empty; give some text to continue")
	}
	return ids, err
}

func (f *Format) eos() string {
	eos, _ := f.Tokenizer.EOS()
	return f.Tokenizer.Token(eos)
}

// Decode returns the text of ids, special tokens included.
func (f *Format) Decode(ids []int32) string { return f.Tokenizer.Decode(ids, false) }
