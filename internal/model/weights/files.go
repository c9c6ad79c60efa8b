package weights

import (
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/tensor"
)

// Files returns the files that go with weights of that type, by their names with slashes.
func (o Output) Files(dtype tensor.DType) (map[string][]byte, error) {
	m := o.model
	files, err := m.Vocab.Files()
	if err != nil {
		return nil, err
	}
	if o.adapter != nil {
		files[peft.ConfigFile] = o.adapter.Config(m.Spec.BaseModel, m.Spec.Revision)
	} else {
		files[family.ConfigFile] = m.SavedConfig(dtype)
	}
	files[assemble.GenerationFile], err = m.Generation(o.adapter != nil)
	return files, err
}
