package train

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/export"
	"github.com/shoal/shoal/internal/run/outdir"
)

// ExportOptions says what Export writes. The zero value is the result of the config's run, in f16, in output_dir.
type ExportOptions struct {
	Model ModelChoice
	// Quant is the type of the matrices: "f16", "bf16", "q8_0" or "q4_0".
	Quant string
	// Path is the GGUF file. Only an earlier export there is replaced.
	Path string
}

// Exported is the files that Export wrote.
type Exported struct {
	GGUF string
	// Bytes is the size of GGUF.
	Bytes int64
	// Modelfile is for `ollama create`. It lies beside GGUF. It is empty if Ollama would run the model differently.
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
	s, err := which.Model.find(cfg, options)
	if err != nil {
		return e, err
	}
	out := outdir.New(s.at, cfg.settings)
	name := out.NameOf(s.Result, which.Model.Base)
	gguf := out.Export(cmp.Or(which.Path, filepath.Join(out.Dir, name+"-"+quant.Name+".gguf")))
	if err := gguf.Check(); err != nil {
		return e, err
	}
	modelfile, err := modelfileFor(out, gguf.Path, name == outdir.FinalName, which.Path != "")
	if err != nil {
		return e, err
	}
	m, err := s.open(ctx, assemble.SpecOf(s.config), which.Model.Base)
	if err != nil {
		return e, err
	}
	if err := m.CheckWrites("export"); err != nil {
		return e, err
	}
	if err := gguf.Clear(); err != nil {
		return e, err
	}
	e = Exported{GGUF: gguf.Path, Modelfile: modelfile.Path}
	if err := s.writeGGUF(ctx, m, quant, &e); err != nil {
		return e, err
	}
	gguf.Record()
	if e.Modelfile != "" {
		modelfile.Record()
	} else if describes(modelfile.Path, gguf.Path) {
		err = s.at.Disk.Remove(modelfile.Path)
	}
	return e, err
}

// modelfileFor chooses where the Modelfile of a GGUF file goes. The plain name is the final model's, so another model
// gets it only beside a file that the user named, and never from another export.
func modelfileFor(out outdir.Dir, gguf string, final, named bool) (outdir.Loose, error) {
	plain, own := out.Export(filepath.Join(filepath.Dir(gguf), "Modelfile")), out.Export(gguf+".Modelfile")
	_, missing := os.Lstat(plain.Path)
	mayTake := final || named && (missing != nil || describes(plain.Path, gguf))
	if mayTake && plain.Path != filepath.Clean(gguf) && plain.Check() == nil {
		return plain, nil
	}
	return own, own.Check()
}

// describes reports whether a Modelfile of shoal's is that of a GGUF file.
func describes(modelfile, gguf string) bool {
	const maxModelfileBytes = 1 << 20
	text, _ := textfile.Read(modelfile, maxModelfileBytes) // one that cannot be read describes nothing
	return strings.Contains(string(text), "/"+filepath.Base(gguf))
}
