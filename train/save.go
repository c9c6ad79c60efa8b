package train

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/hub"
	"github.com/shoal/shoal/internal/models"
	"github.com/shoal/shoal/internal/peft"
	"github.com/shoal/shoal/internal/safetensors"
	"github.com/shoal/shoal/tensor"
)

const generationFile = "generation_config.json"

// savedType returns the narrowest type that holds both the source's weights and those that the model computes with.
// LoRAs are apart from it, in float32.
func (j *job) savedType(source models.Source) tensor.DType {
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
	dir, describe := j.config.OutputDir, func(dir string) error { return j.saveModelConfig(dir, dtype) }
	if j.model.adapter != nil {
		describe = j.saveAdapterConfig
	}
	err := j.saveWeights(dir, dtype, read)
	if err == nil {
		err = j.saveTokenizer(dir)
	}
	if err == nil {
		err = describe(dir)
	}
	if err != nil {
		return fmt.Errorf("saving the model: %w", err)
	}
	return nil
}

func (j *job) saveWeights(dir string, dtype tensor.DType, read rowsFunc) (err error) {
	var out *safetensors.Writer
	if j.model.adapter != nil {
		out, err = safetensors.Create(filepath.Join(dir, peft.WeightsFile), j.savedHeaders(dtype))
	} else {
		out, err = safetensors.CreateModel(dir, j.savedHeaders(dtype), 0)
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

// saveTokenizer copies the files that no new token has changed without parsing them.
func (j *job) saveTokenizer(dir string) (err error) {
	replacing := holdsModel(dir)
	for _, name := range hub.TokenizerFiles() {
		if content, changed := j.vocabulary.File(name); changed {
			err = replaceFile(filepath.Join(dir, name), bytes.NewReader(content))
		} else {
			err = copyFile(dir, j.tokenizerDir, name)
		}
		if errors.Is(err, fs.ErrNotExist) && replacing {
			err = removeFiles(dir, name) // or two models' tokenizers would be mixed
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// saveAdapterConfig also removes an earlier whole model, which transformers would take for the adapter's base.
func (j *job) saveAdapterConfig(dir string) error {
	text := j.model.adapter.Config(j.config.BaseModel, j.config.Revision)
	if err := replaceFile(filepath.Join(dir, peft.ConfigFile), bytes.NewReader(text)); err != nil {
		return err
	}
	return errors.Join(removeFiles(dir, models.ConfigFile, generationFile), safetensors.RemoveModel(dir))
}

// saveModelConfig also removes an earlier adapter, which transformers would add to the model.
func (j *job) saveModelConfig(dir string, dtype tensor.DType) error {
	generation, err := os.ReadFile(filepath.Join(j.base.Dir, generationFile))
	if errors.Is(err, fs.ErrNotExist) {
		generation = generationConfig(j.model.Model)
	} else if err != nil {
		return err
	}
	write := func(name string, text []byte) error {
		text, err := j.vocabulary.WithRoles(text)
		if err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(j.base.Dir, name), err)
		}
		return replaceFile(filepath.Join(dir, name), bytes.NewReader(text))
	}
	return errors.Join(write(generationFile, generation), write(models.ConfigFile, j.model.Config(dtype)),
		removeFiles(dir, peft.ConfigFile, peft.WeightsFile))
}

// generationConfig stands in for a source that has none, with the model's own first and last tokens.
func generationConfig(model *models.Model) []byte {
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
