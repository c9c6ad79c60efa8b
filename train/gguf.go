package train

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/export"
	"github.com/shoal/shoal/internal/text/chat"
)

// writeGGUF writes the chosen model m to the files that e names, and fills in the rest of e. If Ollama would run the
// model differently, it warns why, writes no Modelfile, and leaves that name empty.
func (s subject) writeGGUF(ctx context.Context, m *assemble.Model, quant export.Quant, e *Exported) (err error) {
	at := s.at
	described, err := s.describeForExport(m)
	if err != nil {
		return err
	}
	translation, err := described.Translate(quant)
	if err != nil {
		return err
	}
	var modelfile string
	if translation.OllamaFault == nil {
		modelfile, err = translation.Modelfile(filepath.Base(e.GGUF))
	}
	if err != nil {
		return err
	}
	w, err := s.openWeights(ctx, m)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	file := translation.GGUF(ctx, w.Merged())
	e.Bytes = file.Size()
	if err := export.Write(at.Disk, e.GGUF, file); err != nil {
		return err
	}
	if fault := translation.OllamaFault; fault != nil {
		e.Modelfile = ""
		at.Warning(fmt.Sprintf("there is no Modelfile, since Ollama would run this model wrongly: %v; use llama.cpp", fault))
		return nil
	}
	return durable.Replace(at.Disk, e.Modelfile, strings.NewReader(modelfile))
}

func (s subject) describeForExport(m *assemble.Model) (*export.Model, error) {
	at, c := s.at, s.config
	f, err := infer.NewFormat(c, m, s.Record.Parts)
	if err != nil {
		return nil, err
	}
	ids, err := f.Encode([]chat.Message{{Role: "user", Content: "?"}})
	if err != nil {
		return nil, err
	}
	bos := firstToken(f)
	described := &export.Model{
		Model: m.Model, Name: filepath.Base(c.BaseModel), Tokenizer: f.Tokenizer, Prompt: f.Text,
		BOS: bos, AddsBOS: ids[0] == bos, StopTokens: f.StopTokens, StopTexts: f.StopTexts,
		Context: m.Context(), TrainedLength: m.Spec.SequenceLen, Sampling: m.Sampling(),
		Notice: at.Notice, Warning: at.Warning,
	}
	if f.Template != nil {
		options, _ := c.ChatTemplate()
		described.Template, described.Variables = f.Template.Template(), options.Kwargs
	}
	return described, nil
}

// firstToken returns the BOS, or -1. Without a chat template, that is whichever token the tokenizer puts before a text,
// even if its settings name another.
func firstToken(f *infer.Format) int32 {
	const text = "?"
	bare, _ := f.Tokenizer.Append(nil, text) // a prompt with it has been encoded
	whole, _, _ := f.Tokenizer.AppendInput(nil, text, math.MaxInt32)
	if f.Template == nil && len(bare) > 0 && len(whole) > 0 && whole[0] != bare[0] {
		return whole[0]
	}
	if bos, ok := f.Tokenizer.BOS(); ok {
		return bos
	}
	return -1
}
