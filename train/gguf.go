package train

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/export"
	"github.com/shoal/shoal/internal/text/chat"
)

// writeGGUF writes the chosen model m to the files that e names, and fills in the rest of e.
func writeGGUF(
	ctx context.Context, at site.Site, c *config.Config, choice ModelChoice, m *assemble.Model, quant export.Quant, e *Exported,
) (err error) {
	described, err := describeForExport(at, c, m)
	if err != nil {
		return err
	}
	build, err := described.GGUF(quant)
	if err != nil {
		return err
	}
	modelfile, err := described.Modelfile(filepath.Base(e.GGUF))
	if err != nil {
		return err
	}
	w, err := choice.openWeights(ctx, at, m)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	file := build(ctx, w.Merged())
	e.Bytes = file.Size()
	if err := export.Write(at.Disk, e.GGUF, file); err != nil {
		return err
	}
	return durable.Replace(at.Disk, e.Modelfile, strings.NewReader(modelfile))
}

func describeForExport(at site.Site, c *config.Config, m *assemble.Model) (*export.Model, error) {
	f, err := infer.NewFormat(c, m)
	if err != nil {
		return nil, err
	}
	ids, err := f.Encode([]chat.Message{{Role: "user", Content: "?"}})
	if err != nil {
		return nil, err
	}
	bos, hasBOS := f.Tokenizer.BOS()
	described := &export.Model{
		Model: m.Model, Name: filepath.Base(c.BaseModel), Tokenizer: f.Tokenizer, Prompt: f.Text,
		AddsBOS: hasBOS && ids[0] == bos, StopTokens: f.StopTokens, StopTexts: f.StopTexts,
		Notice: at.Notice, Warning: at.Warning,
	}
	if f.Template != nil {
		described.Template = f.Template.Template()
	}
	return described, nil
}
