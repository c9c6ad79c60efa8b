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
	"github.com/shoal/shoal/internal/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

const generationFile = "generation_config.json"

// chunkBytes is about how much of a parameter is held at a time while it is saved.
const chunkBytes = 1 << 20

// savedType returns the narrowest type that holds both the source's weights and those that the model computes with.
func (j *job) savedType(source models.Source) tensor.DType {
	dtype := j.model.Params.Working()
	for _, p := range j.model.Params.All() {
		dtype = tensor.Wider(dtype, source.DType(p))
	}
	return dtype
}

// save writes a folder that transformers loads. The other ranks must call streamWeights meanwhile.
func (w *worker) save(dtype tensor.DType) error {
	dir := w.config.OutputDir
	err := w.saveWeights(dir, dtype)
	if err == nil {
		err = w.saveDescription(dir, dtype)
	}
	if err != nil {
		return fmt.Errorf("saving the model: %w", err)
	}
	return nil
}

func (w *worker) saveWeights(dir string, dtype tensor.DType) (err error) {
	params := w.model.Params.All()
	tensors := make([]safetensors.Info, len(params))
	for i, p := range params {
		tensors[i] = safetensors.Info{Name: p.Name(), DType: dtype, Shape: p.Shape()}
	}
	out, err := safetensors.CreateModel(dir, tensors, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()

	err = w.streamWeights(func(name string, rows []byte) error { return out.Write(name, tensor.Float32, rows) })
	if err != nil {
		return err
	}
	return out.Commit()
}

// streamWeights passes every parameter to write, a few rows at a time. All ranks call it, and rank 0 gets the values.
func (w *worker) streamWeights(write func(name string, rows []byte) error) error {
	reader := rowReader{worker: w}
	for _, p := range w.model.Params.All() {
		rows := p.Shape()[0]
		chunk := max(1, chunkBytes/rowBytes(p.Shape()))
		for first := 0; first < rows; first += chunk {
			data, err := reader.read(p, first, min(first+chunk, rows))
			if err == nil {
				err = write(p.Name(), data)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// A rowReader joins the pieces of parameters, which are vectors or matrices, into whole float32 rows.
type rowReader struct {
	*worker
	joined, part []byte
}

// read returns rows [first, end) of p. They are valid until the next call.
func (r *rowReader) read(p *nn.Param, first, end int) ([]byte, error) {
	stride := rowBytes(p.Shape())
	r.joined = resize(r.joined, (end-first)*stride)
	for _, piece := range p.Pieces() {
		shape, top, left := piece.Variable.Shape(), piece.Offset[0], 0
		if len(shape) > 1 {
			left = piece.Offset[1] * tensor.Float32.Size()
		}
		from, to := max(first, top), min(end, top+shape[0])
		if from >= to {
			continue
		}
		width := rowBytes(shape)
		shape[0], r.part = to-from, resize(r.part, (to-from)*width)
		err := r.runner.ReadRows(piece.Variable, from-top, tensor.FromBytes(tensor.Float32, r.part, shape...))
		if err != nil {
			return nil, err
		}
		for i := range to - from {
			copy(r.joined[(from-first+i)*stride+left:], r.part[i*width:][:width])
		}
	}
	return r.joined, nil
}

func rowBytes(shape tensor.Shape) int { return shape[1:].Len() * tensor.Float32.Size() }

func resize(buffer []byte, size int) []byte {
	if size > cap(buffer) {
		return make([]byte, size, max(size, chunkBytes))
	}
	return buffer[:size]
}

// saveDescription writes the files that go with the weights. The tokenizer's are copied unparsed.
func (j *job) saveDescription(dir string, dtype tensor.DType) error {
	replacing := holdsModel(dir)
	for _, name := range hub.TokenizerFiles() {
		err := copyFile(dir, j.tokenizerDir, name)
		if errors.Is(err, fs.ErrNotExist) && replacing {
			err = os.Remove(filepath.Join(dir, name)) // or two models' tokenizers would be mixed
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	err := copyFile(dir, j.base.Dir, generationFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = replaceFile(filepath.Join(dir, generationFile), bytes.NewReader(generationConfig(j.model)))
	}
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(dir, models.ConfigFile), bytes.NewReader(j.model.Config(dtype)))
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
