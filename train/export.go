package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/model/export"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/text/chat"
)

// ExportOptions says what Export writes. The zero value is the result of the config's run, in f16, in output_dir.
type ExportOptions struct {
	Model ModelChoice
	// Quant is the type of the matrices: "f16", "bf16", "q8_0" or "q4_0".
	Quant string
	// Path is the GGUF file. Only another GGUF file there is replaced.
	Path string
}

// Exported is the files that Export wrote.
type Exported struct {
	GGUF string
	// Bytes is the size of GGUF.
	Bytes int64
	// Modelfile is for `ollama create`. It lies beside GGUF.
	Modelfile string
}

// Export writes a model for llama.cpp and Ollama, with any adapter merged as by [MergeLoRA], and with the tokenizer, the
// template and the stop tokens of its training. A model that they would run differently is refused. Only a few rows are
// in memory at a time, and no data set is read.
func Export(ctx context.Context, cfg *Config, options Options, which ExportOptions) (e Exported, err error) {
	quant, err := export.FindQuant(cmp.Or(which.Quant, "f16"))
	if err != nil {
		return e, err
	}
	e.GGUF = cmp.Or(which.Path, filepath.Join(cfg.settings.OutputDir, "model-"+quant.Name+".gguf"))
	if isOthers(e.GGUF, gguf.Magic) {
		return e, fmt.Errorf("%s is not a GGUF file, and would be lost; choose another name", e.GGUF)
	}
	e.Modelfile, err = modelfileBeside(e.GGUF)
	if err != nil {
		return e, err
	}
	m, err := chooseModel(ctx, cfg, options, which.Model)
	if err != nil {
		return e, err
	}
	described, err := m.describeForExport(cfg.settings.BaseModel)
	if err != nil {
		return e, err
	}
	build, err := described.GGUF(quant)
	if err != nil {
		return e, err
	}
	modelfile, err := described.Modelfile(filepath.Base(e.GGUF))
	if err != nil {
		return e, err
	}
	weights, err := m.openWeights(ctx)
	if err != nil {
		return e, err
	}
	defer func() { err = errors.Join(err, weights.close()) }()
	source := family.Source(weights)
	if m.model.adapter != nil {
		source = m.model.adapter.Merged(source)
	}
	file := build(ctx, source)
	e.Bytes = file.Size()
	if err := writeGGUF(m.options.disk, e.GGUF, file); err != nil {
		return e, err
	}
	return e, durable.Replace(m.options.disk, e.Modelfile, strings.NewReader(modelfile))
}

func (m chosenModel) describeForExport(baseModel string) (*export.Model, error) {
	f, err := m.promptFormat()
	if err != nil {
		return nil, err
	}
	ids, err := f.encode([]chat.Message{{Role: userRole, Content: "?"}})
	if err != nil {
		return nil, err
	}
	bos, hasBOS := f.tokenizer.BOS()
	described := &export.Model{
		Model: m.model.Model, Name: filepath.Base(baseModel), Tokenizer: f.tokenizer, Prompt: f.text,
		AddsBOS: hasBOS && len(ids) > 0 && ids[0] == bos, StopTokens: f.stopTokens, StopTexts: f.stopTexts,
		Notice: m.options.Notice, Warning: m.options.Warning,
	}
	if f.template != nil {
		described.Template = f.template.Template()
	}
	return described, nil
}

func writeGGUF(disk durable.Disk, path string, file *gguf.File) error {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(disk, dir); err != nil {
		return err
	}
	if free, err := host.FreeDisk(dir); err == nil && free < file.Size() {
		return fmt.Errorf("%s needs %s, but its disk has %s free; make room or choose another folder",
			path, units.Bytes(file.Size()), units.Bytes(free))
	}
	switch err := durable.ReplaceWith(disk, path, file.Write); {
	case errors.Is(err, gguf.ErrTooLarge):
		return fmt.Errorf("%w; export in bf16", err)
	case errors.Is(err, gguf.ErrNotFinite):
		return fmt.Errorf("%w; if training diverged, lower learning_rate", err)
	default:
		return err
	}
}

// modelfileBeside returns a path that holds no Modelfile of the user's.
func modelfileBeside(ggufPath string) (string, error) {
	own := ggufPath + ".Modelfile"
	for _, path := range []string{filepath.Join(filepath.Dir(ggufPath), "Modelfile"), own} {
		if path != filepath.Clean(ggufPath) && !isOthers(path, export.ModelfileHeader) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s was not written by shoal, and would be lost; move it, or choose another name", own)
}

// isOthers reports whether there is something at path, other than an empty file or one that starts as given.
func isOthers(path, start string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return err == nil && !info.Mode().IsRegular()
	}
	file, err := os.Open(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = file.Close() }() // it was only read
	found := make([]byte, len(start))
	_, err = io.ReadFull(file, found)
	return err != nil || string(found) != start
}
