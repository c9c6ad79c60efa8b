package assemble

import (
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// Padding is the token with which a saved sequence classifier's batches are to be padded. transformers scores the last
// token that is not this one, whatever the attention mask says, so it must never end a row.
type Padding struct {
	ID    int32
	Token string

	isNew bool // the tokenizer pads with another, or with none
}

// Padding returns the padding to save with the model. Only a sequence classifier with a tokenizer has any.
func (m *Model) Padding() (pad Padding, found bool) {
	if m.Head.Kind != family.SequenceClassifier {
		return pad, false
	}
	pad = m.padding()
	return pad, pad.Token != ""
}

func (f *Files) findPadding() Padding {
	t, err := f.Vocab.Tokenizer()
	if err != nil {
		return Padding{} // rows that are already tokens need no tokenizer
	}
	stops, _ := f.Stops() // a fault in a template has already stopped the reading of the data
	rows := int32(min(t.Size(), max(f.Published.Vocabulary, f.Added.End)))
	eos, hasEOS := t.EOS()
	if id, ok := t.Pad(); ok && id < rows && t.IsAdded(id) && !slices.Contains(stops.taught, id) && (!hasEOS || id != eos) {
		return Padding{ID: id, Token: t.Token(id)}
	}
	pad, best := Padding{isNew: true}, 0
	for id := range rows {
		if merit := meritAsPadding(t, id); merit > best && !slices.Contains(stops.Tokens, id) {
			pad.ID, pad.Token, best = id, t.Token(id), merit
		}
	}
	return pad
}

// meritAsPadding ranks the tokens that could pad. None is added for the purpose, since an adapter would then need the
// whole embedding. An added token is best, because its new role changes no text's tokens. Of the others, the longest is
// the least likely to be in a text.
func meritAsPadding(t *tokenizer.Tokenizer, id int32) int {
	const added = 1 << 20
	token := strings.ToLower(t.Token(id))
	has := func(part string) bool { return strings.Contains(token, part) }
	switch {
	case !t.IsAdded(id) || strings.TrimSpace(token) == "":
		return min(len(strings.TrimSpace(token)), added-1)
	case has("pad"):
		return added + 2
	case has("reserved") || has("unused"):
		return added + 1
	}
	return added
}
