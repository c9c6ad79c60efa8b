package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

const maxGenerationBytes = 1 << 20

// The roles of messages. Only alpaca and custom rows have an input, which goes with the instruction before it.
const (
	systemRole    = "system"
	userRole      = "user"
	assistantRole = "assistant"
	inputRole     = "input"
)

// A promptFormat puts a question to a model as training did, and knows how its answers end.
type promptFormat struct {
	tokenizer *tokenizer.Tokenizer
	// template is set if the model was trained on conversations. Otherwise rows has the type of its first data set:
	// alpaca and custom rows have a prompt, and all others are plain text that the model continues.
	template *chat.Encoder
	rows     dataset.Source

	stopTokens []int32  // those that ended a turn in training come first, then the model's own
	stopTexts  []string // endings that are not one token
}

// promptFormat goes by the first data set of conversations, as the saved template does, or else by the first of all.
func (j *job) promptFormat() (f *promptFormat, err error) {
	f = &promptFormat{rows: sources(j.config.Datasets)[0]}
	f.tokenizer, err = j.vocabulary.Tokenizer()
	if err != nil {
		return nil, err
	}
	options, named := j.config.ChatTemplate()
	isChat := func(s dataset.Source) bool { return s.Type == dataset.ChatTemplate }
	preformatted := f.rows.Type == "" || f.rows.Type == dataset.InputOutput
	if slices.ContainsFunc(sources(j.config.Datasets), isChat) || named && preformatted {
		f.template, err = chat.New(f.tokenizer, j.tokenizerDir, options)
		if err != nil {
			return nil, j.config.Errorf("chat_template", "%w", err)
		}
		for _, ending := range f.template.Endings() {
			f.stopAtText(ending)
		}
	}
	if eos, ok := f.tokenizer.EOS(); ok {
		f.stopAt(int(eos))
	}
	generationEnds, err := readGenerationEnds(filepath.Join(j.base.Dir, generationFile))
	f.stopAt(slices.Concat(j.model.EOS, generationEnds)...)
	return f, err
}

func (f *promptFormat) stopAt(ids ...int) {
	for _, id := range ids {
		if 0 <= id && id < f.tokenizer.Size() && !slices.Contains(f.stopTokens, int32(id)) {
			f.stopTokens = append(f.stopTokens, int32(id))
		}
	}
}

// stopAtText keeps an ending as text unless it is an added token, since only those are always spelt one way.
func (f *promptFormat) stopAtText(ending string) {
	ids, _ := f.tokenizer.Append(nil, ending) // a text that cannot be encoded is kept as text
	if last := len(ids) - 1; last >= 0 && f.tokenizer.IsAdded(ids[last]) && f.tokenizer.Token(ids[last]) == ending {
		f.stopAt(int(ids[last]))
	} else {
		f.stopTexts = append(f.stopTexts, ending)
	}
}

// readGenerationEnds returns the eos_token_id of a generation_config.json, which need not exist.
func readGenerationEnds(path string) (ids []int, err error) {
	text, err := textfile.Read(path, maxGenerationBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file struct {
		EOS json.RawMessage `json:"eos_token_id"`
	}
	err = json.Unmarshal(text, &file)
	if err == nil && file.EOS != nil && json.Unmarshal(file.EOS, &ids) != nil {
		ids = []int{0}
		err = json.Unmarshal(file.EOS, &ids[0])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: not a JSON object whose eos_token_id is an id or a list of ids; restore the file", path)
	}
	return ids, nil
}

// plain reports whether the model continues text, and does not answer it.
func (f *promptFormat) plain() bool {
	return f.template == nil && f.rows.Type != dataset.Alpaca && f.rows.Type != dataset.Custom
}

// text returns what the answer to the messages follows. Only a chat template shows earlier turns: any other row held
// one exchange. Without a template, the tokenizer is still to add its BOS.
func (f *promptFormat) text(messages []chat.Message) (string, error) {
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
	case latest[inputRole] != "" && (f.template != nil || f.plain()):
		return "", errors.New("only rows of type alpaca or of a custom format have an input; put it in the prompt")
	case f.template != nil:
		return f.template.Prompt(messages)
	case latest[systemRole] != "" && f.rows.Type != dataset.Custom:
		return "", errors.New("the rows that the model was trained on have no place for a system prompt; leave it out")
	case f.plain():
		return latest[userRole], nil
	}
	return f.rows.Prompt(latest[systemRole], latest[userRole], latest[inputRole]), nil
}

// encode returns the ids of text(messages), with at most one BOS.
func (f *promptFormat) encode(messages []chat.Message) (ids []int32, err error) {
	text, err := f.text(messages)
	if err != nil {
		return nil, err
	}
	if f.template != nil {
		ids, err = f.tokenizer.Append(nil, text)
	} else {
		ids, _, err = f.tokenizer.AppendInput(nil, text, math.MaxInt32)
	}
	if eos, ok := f.tokenizer.EOS(); ok && f.plain() && len(ids) > 1 && ids[len(ids)-1] == eos {
		ids = ids[:len(ids)-1] // the text is to go on
	}
	for bos, ok := f.tokenizer.BOS(); ok && len(ids) > 1 && ids[0] == bos && ids[1] == bos; {
		ids = ids[1:]
	}
	return ids, err
}
