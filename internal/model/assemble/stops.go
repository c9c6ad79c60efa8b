package assemble

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// Stops is how a model's answers end. Saving, inference and export all go by it.
type Stops struct {
	// Tokens has those that end answers in training first, and then the base model's own.
	Tokens []int32
	// Texts has the endings that the tokenizer can spell in more than one way, since they are not added tokens.
	Texts []string

	taught    []int32              // the Tokens that the training rows are known to end answers with
	names     map[int32]string     // of the Tokens
	spellings map[string][][]int32 // of the Texts at which transformers can be made to stop
}

// Stops returns how the model's answers end. The first call loads the tokenizer.
func (f *Files) Stops() (Stops, error) { return f.stops() }

func (f *Files) findStops(s Spec) (Stops, error) {
	t, err := f.Vocab.Tokenizer()
	if err != nil && s.Chat == nil {
		return Stops{}, nil // rows that are already tokens need no tokenizer, and the model's own stops stay
	} else if err != nil {
		return Stops{}, err
	}
	templates, err := f.templates(t, s)
	if err != nil {
		return Stops{}, s.Keys.Errorf("chat_template", "%w", err)
	}
	stops := Stops{names: map[int32]string{}, spellings: map[string][][]int32{}}
	for _, template := range templates {
		for _, ending := range template.Endings() {
			stops.addEnding(t, ending)
		}
	}
	for _, text := range stops.Texts {
		stops.spellings[text] = spellings(t, templates, text)
	}
	stops.add(t, f.observed.endings(t)...)
	stops.taught = slices.Clone(stops.Tokens)
	if eos, ok := t.EOS(); ok {
		stops.add(t, eos)
		if s.EndsWithEOS {
			stops.taught = slices.Clone(stops.Tokens)
		}
	}
	stops.add(t, f.ownEnds(t)...)
	return stops, nil
}

// templates returns an encoder for each template that the model is trained on. The one that is saved comes first.
func (f *Files) templates(t *tokenizer.Tokenizer, s Spec) (templates []*chat.Encoder, err error) {
	all := s.Chats
	if len(all) == 0 && s.Chat != nil && s.Preformatted {
		all = []chat.Options{*s.Chat}
	}
	for _, options := range all {
		template, err := chat.New(t, f.TokenizerDir, options)
		if s.Chat == nil && errors.Is(err, chat.ErrNoTemplate) { // A model that is only used need not have one.
			continue
		}
		if err != nil {
			return nil, err
		}
		templates = append(templates, template)
	}
	return templates, nil
}

// ownEnds returns the tokens at which the model stopped before training. Where an id may be a stale one, from another
// tokenizer or from a config.json that transformers does not go by, it counts only if it is no ordinary piece of text.
func (f *Files) ownEnds(t *tokenizer.Tokenizer) []int32 {
	isText := func(id int32) bool { return !t.IsAdded(id) }
	ends := slices.Concat(endsIn(f.generation.fields), f.generation.baseEnds)
	if f.TokenizerDir != f.Base.Dir {
		ends = slices.DeleteFunc(ends, isText)
	}
	for _, id := range f.Published.EOS {
		if !isText(int32(id)) {
			ends = append(ends, int32(id))
		}
	}
	return ends
}

func (s *Stops) add(t *tokenizer.Tokenizer, ids ...int32) {
	for _, id := range ids {
		if 0 <= id && int(id) < t.Size() && !slices.Contains(s.Tokens, id) {
			s.Tokens, s.names[id] = append(s.Tokens, id), t.Token(id)
		}
	}
}

// addEnding keeps an ending as text unless it closes with an added token, since only those are always spelt one way.
func (s *Stops) addEnding(t *tokenizer.Tokenizer, ending string) {
	ids, _ := t.Append(nil, ending) // a text that cannot be encoded is kept as text
	if last := len(ids) - 1; last >= 0 && t.IsAdded(ids[last]) && strings.HasSuffix(ending, t.Token(ids[last])) {
		s.add(t, ids[last])
		return
	}
	if len(ids) == 1 {
		s.add(t, ids[0])
	}
	if !slices.Contains(s.Texts, ending) {
		s.Texts = append(s.Texts, ending)
	}
}

// remarkOnStops tells of the endings at which transformers will not stop by itself.
func (m *Model) remarkOnStops(at site.Site) {
	for _, err := range m.generation.unread {
		at.Warning(fmt.Sprintf("%v, or the model is saved without the defaults that it held", err))
	}
	stops, _ := m.Stops() // a fault in a template has already stopped the reading of the data
	for _, text := range stops.Texts {
		if len(stops.spellings[text]) == 0 || len(stops.Tokens) == 0 {
			at.Warning(fmt.Sprintf("answers end with %[1]q, which is not one token, so transformers will stop there only if "+
				"generate is given stop_strings and the tokenizer; to have it stop by itself, add %[1]q under tokens", text))
		}
	}
	if m.Adapter == nil {
		return
	}
	missed := slices.Clone(stops.Texts)
	for _, id := range stops.taught {
		if !slices.Contains(m.generation.baseEnds, id) {
			missed = append(missed, stops.names[id])
		}
	}
	if len(missed) > 0 {
		at.Notice(fmt.Sprintf("answers end with %q, but transformers and PEFT stop an adapter only where base_model stops; "+
			"run merge-lora, or give generate the generation_config that is saved with the adapter", missed[0]))
	}
}
