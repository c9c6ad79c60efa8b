package train

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/export"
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
	c := cfg.settings
	quant, err := export.FindQuant(cmp.Or(which.Quant, "f16"))
	if err != nil {
		return e, err
	}
	e.GGUF = cmp.Or(which.Path, filepath.Join(c.OutputDir, "model-"+quant.Name+".gguf"))
	e.Modelfile, err = export.ModelfileFor(e.GGUF)
	if err != nil {
		return e, err
	}
	at, err := options.equip(site.Alone(1))
	if err != nil {
		return e, err
	}
	m, err := which.Model.open(ctx, at, c, assemble.SpecOf(c))
	if err != nil {
		return e, err
	}
	err = writeGGUF(ctx, at, c, which.Model, m, quant, &e)
	return e, err
}
