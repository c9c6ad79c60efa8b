package weights

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/model/vocab"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/tensor"
)

// Files returns the files that go with weights of that type, by their names with slashes.
func (o Output) Files(dtype tensor.DType) (map[string][]byte, error) {
	m := o.model
	files, err := m.Vocab.Files()
	if err != nil {
		return nil, err
	}
	if o.adapter == nil && m.IsWrapped() {
		if err := addProcessor(files, m.Base.Dir); err != nil {
			return nil, err
		}
	}
	if o.adapter != nil {
		files[peft.ConfigFile] = o.adapter.Config(m.Spec.BaseModel, m.Spec.Revision)
	} else {
		files[family.ConfigFile] = m.SavedConfig(dtype)
	}
	if pad, found := m.Padding(); found {
		err = vocab.SetPad(files, pad.Token)
	} else if !m.Head.IsClassifier() {
		files[assemble.GenerationFile], err = m.Generation(o.adapter != nil)
	}
	return files, err
}

// maxProcessorBytes is far above the size of any processor's file.
const maxProcessorBytes = 16 << 20

// addProcessor adds the files with which transformers prepares the images and sound of the model in dir.
func addProcessor(files map[string][]byte, dir string) error {
	for _, name := range hub.ProcessorFiles() {
		if name == hub.ProcessorTemplateFile && files["chat_template.jinja"] != nil {
			continue // it would take the place of the template that the model is trained on
		}
		content, err := textfile.Read(filepath.Join(dir, name), maxProcessorBytes)
		if err == nil {
			files[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
