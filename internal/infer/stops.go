package infer

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/model/assemble"
)

const maxGenerationBytes = 1 << 20

// findStops settles how the model's answers end.
func (f *Format) findStops(m *assemble.Model) error {
	if f.Template != nil {
		for _, ending := range f.Template.Endings() {
			f.stopAtText(ending)
		}
	}
	if eos, ok := f.Tokenizer.EOS(); ok {
		f.stopAt(int(eos))
	}
	generationEnds, err := readGenerationEnds(filepath.Join(m.Base.Dir, assemble.GenerationFile))
	f.stopAt(slices.Concat(m.EOS, generationEnds)...)
	return err
}

func (f *Format) stopAt(ids ...int) {
	for _, id := range ids {
		if 0 <= id && id < f.Tokenizer.Size() && !slices.Contains(f.StopTokens, int32(id)) {
			f.StopTokens = append(f.StopTokens, int32(id))
		}
	}
}

// stopAtText keeps an ending as text unless it is an added token, since only those are always spelt one way.
func (f *Format) stopAtText(ending string) {
	ids, _ := f.Tokenizer.Append(nil, ending) // a text that cannot be encoded is kept as text
	if last := len(ids) - 1; last >= 0 && f.Tokenizer.IsAdded(ids[last]) && f.Tokenizer.Token(ids[last]) == ending {
		f.stopAt(int(ids[last]))
	} else {
		f.StopTexts = append(f.StopTexts, ending)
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
		EOS jsontext.Value `json:"eos_token_id"`
	}
	err = json.Unmarshal(text, &file, jsontext.AllowDuplicateNames(true))
	if err == nil && file.EOS != nil && json.Unmarshal(file.EOS, &ids) != nil {
		ids = []int{0}
		err = json.Unmarshal(file.EOS, &ids[0])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: not a JSON object whose eos_token_id is an id or a list of ids; restore the file", path)
	}
	return ids, nil
}
