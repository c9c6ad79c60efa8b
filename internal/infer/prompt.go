package infer

import (
	"errors"
	"fmt"
	"math"
	"slices"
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

	StopTokens []int32  // those that ended a turn in training come first, then the model's own
	StopTexts  []string // endings that are not one token
}

// NewFormat goes by the config's first data set of conversations, as the saved template does, or else by its first of all.
func NewFormat(c *config.Config, m *assemble.Model) (f *Format, err error) {
	sources := feed.Sources(c.Datasets)
	f = &Format{rows: sources[0]}
	f.Tokenizer, err = m.Vocab.Tokenizer()
	if err != nil {
		return nil, err
	}
	options, named := c.ChatTemplate()
	isChat := func(s dataset.Source) bool { return s.Type == dataset.ChatTemplate }
	preformatted := f.rows.Type == "" || f.rows.Type == dataset.InputOutput
	if slices.ContainsFunc(sources, isChat) || named && preformatted {
		f.Template, err = chat.New(f.Tokenizer, m.TokenizerDir, options)
		if err != nil {
			return nil, c.Errorf("chat_template", "%w", err)
		}
	}
	return f, f.findStops(m)
}

// plain reports whether the model continues text, and does not answer it.
func (f *Format) plain() bool {
	return f.Template == nil && f.rows.Type != dataset.Alpaca && f.rows.Type != dataset.Custom
}

// Text returns what the answer to the messages follows. Only a chat template shows earlier turns: any other row held
// one exchange. Without a template, the tokenizer is still to add its BOS.
func (f *Format) Text(messages []chat.Message) (string, error) {
	latest := map[string]string{}
	for i, m := range messages {
		if !slices.Contains([]string{systemRole, userRole, assistantRole, inputRole}, m.Role) {
			return "", fmt.Errorf("message %d has the role %.40q; use system, user, assistant or input", i+1, m.Role)
		}
		latest[m.Role] = m.Content
		if m.Role == userRole {
			delete(latest, inputRole)
		}
	}
	switch _, asked := latest[userRole]; {
	case !asked:
		return "", errors.New("there is no message from the user to answer")
	case latest[inputRole] != "" && (f.Template != nil || f.plain()):
		return "", errors.New("only a model trained on alpaca or custom rows takes a separate input; put that text in the prompt")
	case f.Template != nil:
		return f.Template.Prompt(messages)
	case latest[systemRole] != "" && f.rows.Type != dataset.Custom:
		return "", errors.New("the rows that the model was trained on have no place for a system prompt; leave it out")
	case f.plain():
		return latest[userRole], nil
	}
	return f.rows.Prompt(latest[systemRole], latest[userRole], latest[inputRole]), nil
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
		ids, err = f.Tokenizer.Append(nil, text)
	} else {
		ids, _, err = f.Tokenizer.AppendInput(nil, text, math.MaxInt32)
	}
	if eos, ok := f.Tokenizer.EOS(); ok && f.plain() && len(ids) > 1 && ids[len(ids)-1] == eos {
		ids = ids[:len(ids)-1] // the text is to go on
	}
	if bos, ok := f.Tokenizer.BOS(); ok {
		for len(ids) > 1 && ids[0] == bos && ids[1] == bos {
			ids = ids[1:]
		}
	}
	if err == nil && len(ids) == 0 {
		err = errors.New("the prompt is empty; give some text to continue")
	}
	return ids, err
}

// Decode returns the text of ids, special tokens included.
func (f *Format) Decode(ids []int32) string { return f.Tokenizer.Decode(ids, false) }
