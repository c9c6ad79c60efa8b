package assemble

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"sync"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/model/vocab"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/tensor"
)

// IsAdapter reports whether dir holds an adapter.
func IsAdapter(dir string) bool { return durable.Exists(dir, peft.ConfigFile) }

// IsModel reports whether dir holds a model or an adapter.
func IsModel(dir string) bool { return IsAdapter(dir) || durable.Exists(dir, family.ConfigFile) }

// Files is all that is read of a model but its weights. Models that differ only in how they train share it.
type Files struct {
	Base         *hub.Model
	TokenizerDir string
	Vocab        *vocab.Vocabulary
	// Published is the model that the weights of Base belong to, before any change.
	Published *family.Model
	// Added is the rows of the new tokens. If there are none, it is the empty range at the end of the tables.
	Added graph.Range

	adapter   *peft.Stored   // that of lora_model_dir, or nil
	overrides map[string]any // of config.json: the user's, and those that the changes need

	generation generation
	observed   answerEnds
	stops      func() (Stops, error) // finds them once
	padding    func() Padding        // likewise
}

// Open finds a model's files, downloads all but the weights, and builds it. Every process of the site must call it.
func Open(ctx context.Context, at site.Site, s Spec) (*Model, error) {
	f := &Files{overrides: map[string]any{}}
	if err := f.locate(ctx, at, s); err != nil {
		return nil, err
	}
	if err := f.read(s); err != nil {
		return nil, err
	}
	if err := f.readGeneration(s); err != nil {
		return nil, err
	}
	f.stops = sync.OnceValues(func() (Stops, error) { return f.findStops(s) })
	f.padding = sync.OnceValue(f.findPadding)
	return f.Build(s)
}

// locate finds the folders of the model and the tokenizer.
func (f *Files) locate(ctx context.Context, at site.Site, s Spec) (err error) {
	if checkpoint.Is(s.BaseModel) && IsAdapter(s.BaseModel) {
		return s.Keys.Errorf("base_model", "%s is the checkpoint of an adapter; give it as lora_model_dir", s.BaseModel)
	}
	f.Base, err = hub.ResolveAt(ctx, at, s.BaseModel, s.Revision)
	if err != nil {
		return s.Keys.Errorf("base_model", "%w", err)
	}
	f.TokenizerDir = f.Base.Dir
	if s.Tokenizer == "" || s.Tokenizer == s.BaseModel {
		return nil
	}
	return at.Fetch(func() error {
		if info, err := os.Stat(s.Tokenizer); err == nil && info.IsDir() {
			f.TokenizerDir = s.Tokenizer // unlike a model's folder, it needs no config.json
			return nil
		}
		other, err := hub.Resolve(ctx, s.Tokenizer, "", hub.At(at))
		if err != nil {
			return s.Keys.Errorf("tokenizer_config", "%w", err)
		}
		f.TokenizerDir = other.Dir
		return nil
	})
}

// read reads all that decides the model's shape, which new tokens and an earlier adapter may change.
func (f *Files) read(s Spec) (err error) {
	f.Published, err = family.Load(f.Base.Dir, s.Overrides, tensor.Float32)
	if err != nil {
		return err
	}
	f.Vocab, err = vocab.Edit(f.TokenizerDir, s.Tokens, s.SpecialTokens)
	if err != nil {
		return s.Keys.Errorf(s.tokensKey(), "%w", err)
	}
	if s.Chat != nil {
		if err := f.setChatTemplate(*s.Chat); err != nil {
			return s.Keys.Errorf("chat_template", "%w", err)
		}
	} else if s.MayChat {
		_ = f.setChatTemplate(chat.Options{}) // Only a row that is a conversation needs one, and that row reports any fault.
	}
	rows := f.Published.Vocabulary
	f.Added = graph.Range{Start: rows, End: rows}
	if ids := f.Vocab.Added; ids.End > 0 {
		f.Added = graph.Range{Start: min(ids.Start, rows), End: ids.End}
	}
	maps.Copy(f.overrides, s.Overrides)
	rows = max(rows, f.Added.End)
	if s.LoRA.ModelDir != "" {
		rows, err = f.readAdapter(s, rows)
		if err != nil {
			return s.Keys.Errorf("lora_model_dir", "%w", err)
		}
	}
	rows = cmp.Or(s.Rows, rows)
	if rows != f.Published.Vocabulary {
		f.overrides["vocab_size"] = rows
	}
	if rows < f.Published.Vocabulary {
		f.overrides[family.PadField] = nil // its row may be cut off, and it only matters to gradients
	}
	return nil
}

// setChatTemplate has the model saved with the template that it is trained on, so that it is served with the same.
func (f *Files) setChatTemplate(options chat.Options) error {
	tokenizer, err := f.Vocab.Tokenizer()
	if err != nil {
		return err
	}
	encoder, err := chat.New(tokenizer, f.TokenizerDir, options)
	if err != nil {
		return err
	}
	return f.Vocab.SetChatTemplate(encoder.Template())
}

// readAdapter returns the rows that the tables need under an earlier adapter, given those that the tokenizer needs.
func (f *Files) readAdapter(s Spec, rows int) (int, error) {
	dir := s.LoRA.ModelDir
	base, err := family.LoadAs(f.Base.Dir, s.Overrides, tensor.Float32, &s.Head)
	if err != nil {
		return 0, err
	}
	f.adapter, err = peft.Inspect(dir, base)
	if err != nil {
		return 0, err
	}
	untied, err := f.adapter.Unties(base)
	if untied {
		f.overrides["tie_word_embeddings"] = false
	}
	stored := f.adapter.Vocabulary(base)
	knowsTokens := f.Vocab.Added.End > 0 || f.TokenizerDir != f.Base.Dir
	if err == nil && stored > 0 && (stored < rows || stored > rows && !knowsTokens) {
		err = fmt.Errorf("the embedding in %s has %d rows, but base_model with tokens and special_tokens has %d; "+
			"list the tokens that the adapter was trained with, or set tokenizer_config to its folder", dir, stored, rows)
	}
	return max(rows, stored), err
}
