package weights

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/tensor"
)

// Files returns the files that go with weights of that type. Those of the tokenizer that no new token has changed are
// not parsed.
func (o Output) Files(dtype tensor.DType) (map[string][]byte, error) {
	m, files := o.model, map[string][]byte{}
	for _, name := range hub.TokenizerFiles() {
		if content, changed := m.Vocab.File(name); changed {
			files[name] = content
		} else if content, err := os.ReadFile(filepath.Join(m.TokenizerDir, name)); err == nil {
			files[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if o.adapter != nil {
		files[peft.ConfigFile] = o.adapter.Config(m.Spec.BaseModel, m.Spec.Revision)
		return files, nil
	}
	generation, err := os.ReadFile(filepath.Join(m.Base.Dir, assemble.GenerationFile))
	if errors.Is(err, fs.ErrNotExist) {
		generation = generationConfig(m.Model)
	} else if err != nil {
		return nil, err
	}
	for name, text := range map[string][]byte{assemble.GenerationFile: generation, family.ConfigFile: m.Config(dtype)} {
		files[name], err = m.Vocab.WithRoles(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(m.Base.Dir, name), err)
		}
	}
	return files, nil
}

// generationConfig stands in for a source that has none, with the model's own first and last tokens.
func generationConfig(model *family.Model) []byte {
	fields := map[string]any{"_from_model_config": true}
	if model.BOS >= 0 {
		fields["bos_token_id"] = model.BOS
	}
	if len(model.EOS) > 0 {
		fields["eos_token_id"] = model.EOS
	}
	text, _ := json.Marshal(fields, json.Deterministic(true), jsontext.WithIndent("  ")) // numbers always encode
	return append(text, '\n')
}
