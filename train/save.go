package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/tensor"
)

const generationFile = "generation_config.json"

// savedType returns the narrowest type that holds both the source's weights and those that the model computes with.
// LoRAs are apart from it, in float32.
func (j *job) savedType(source family.Source) tensor.DType {
	dtype := j.model.Params.Working()
	for _, p := range j.model.Params.All() {
		if !p.IsAdapter() {
			dtype = tensor.Wider(dtype, source.DType(p))
		}
	}
	return dtype
}

// savedTensors lists what the run saves: its adapter if it has one, and otherwise the model.
func (j *job) savedTensors() (tensors []peft.Tensor) {
	if j.model.adapter != nil {
		return j.model.adapter.Tensors(j.extendedTables())
	}
	for _, p := range j.model.Params.All() {
		if !p.IsAdapter() {
			tensors = append(tensors, peft.Tensor{Name: j.model.SavedName(p), Param: p})
		}
	}
	return tensors
}

func (j *job) savedHeaders(dtype tensor.DType) (headers []safetensors.Info) {
	for _, t := range j.savedTensors() {
		info := safetensors.Info{Name: t.Name, DType: dtype, Shape: t.Param.Shape()}
		if t.Param.IsAdapter() {
			info.DType = tensor.Float32
		}
		headers = append(headers, info)
	}
	return headers
}

// save writes a folder that transformers or PEFT loads. The other ranks must call streamWeights meanwhile.
func (j *job) save(dtype tensor.DType, read rowsFunc) error {
	files, err := j.description(dtype)
	if err != nil {
		return fmt.Errorf("saving the model: %w", err)
	}
	return publish(j.options.disk, j.config.OutputDir, files, func(dir string) error {
		return j.saveWeights(dir, dtype, read)
	})
}

func (j *job) saveWeights(dir string, dtype tensor.DType, read rowsFunc) (err error) {
	var out *safetensors.Writer
	if j.model.adapter != nil {
		out, err = safetensors.Create(j.options.disk, filepath.Join(dir, peft.WeightsFile), j.savedHeaders(dtype))
	} else {
		out, err = safetensors.CreateModel(j.options.disk, dir, j.savedHeaders(dtype), 0)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()

	err = j.streamWeights(read, func(name string, rows []byte) error { return out.Write(name, tensor.Float32, rows) })
	if err != nil {
		return err
	}
	return out.Commit()
}

// description returns the files that go with weights of that type. Those of the tokenizer that no new token has
// changed are not parsed.
func (j *job) description(dtype tensor.DType) (files map[string][]byte, err error) {
	files = map[string][]byte{}
	for _, name := range hub.TokenizerFiles() {
		if content, changed := j.vocabulary.File(name); changed {
			files[name] = content
		} else if content, err := os.ReadFile(filepath.Join(j.tokenizerDir, name)); err == nil {
			files[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if j.model.adapter != nil {
		files[peft.ConfigFile] = j.model.adapter.Config(j.config.BaseModel, j.config.Revision)
		return files, nil
	}
	generation, err := os.ReadFile(filepath.Join(j.base.Dir, generationFile))
	if errors.Is(err, fs.ErrNotExist) {
		generation = generationConfig(j.model.Model)
	} else if err != nil {
		return nil, err
	}
	for name, text := range map[string][]byte{generationFile: generation, family.ConfigFile: j.model.Config(dtype)} {
		files[name], err = j.vocabulary.WithRoles(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(j.base.Dir, name), err)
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
	text, _ := json.MarshalIndent(fields, "", "  ") // numbers always encode
	return append(text, '\n')
}
