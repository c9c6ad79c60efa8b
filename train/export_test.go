package train

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// tokenizerCase returns the tokenizer.json of a case in package tokenizer's golden file.
func tokenizerCase(t *testing.T, name string) settings {
	type goldenCase struct {
		Name          string
		SentencePiece bool
		Parts         settings
	}
	golden := readJSON[struct {
		Base, SentencePiece settings
		Cases               []goldenCase
	}](t, "../internal/text/tokenizer/testdata/golden.json")
	c := golden.Cases[slices.IndexFunc(golden.Cases, func(c goldenCase) bool { return c.Name == name })]
	model := settings(golden.Base["model"].(map[string]any))
	if c.SentencePiece {
		model = golden.SentencePiece
	}
	changes, _ := c.Parts["model"].(map[string]any)
	return golden.Base.with(c.Parts).with(settings{"model": model.with(changes)})
}

// newBase returns a folder with a small model's config and a tokenizer. Its random weights are large, so that any
// fault changes what it writes.
func newBase(t *testing.T, tokenizer settings, config settings) string {
	shape := settings{
		"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
		"num_key_value_heads": 2, "max_position_embeddings": 256, "pad_token_id": nil,
	}
	if config["model_type"] == "gpt2" {
		shape = settings{"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
	}
	shape = shape.with(settings{"vocab_size": 480, "initializer_range": 0.2, "bos_token_id": nil, "eos_token_id": nil})
	dir := filepath.Dir(writeJSON(t, "config.json", shape.with(config)))
	for name, content := range map[string]settings{
		"tokenizer.json": tokenizer, "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>"},
	} {
		check(t, os.Rename(writeJSON(t, name, content), filepath.Join(dir, name)))
	}
	return dir
}

func exportBase(t *testing.T, tokenizer, config, changes settings, which ExportOptions) (string, error) {
	var remarks strings.Builder
	remark := func(message string) { remarks.WriteString(message + "\n") }
	which.Model.Base = true
	_, err := Export(t.Context(), configure(t, changes.with(settings{"base_model": newBase(t, tokenizer, config)})),
		Options{Callbacks: Callbacks{Notice: remark, Warning: remark}}, which)
	return remarks.String(), err
}

func TestExportRefusesWhatWouldRunDifferently(t *testing.T) {
	yarn := settings{"rope_type": "yarn", "factor": 2}
	for words, config := range map[string]settings{
		"the activation silu, not relu":           {"model_type": "llama", "hidden_act": "relu"},
		"head_dim is hidden_size":                 {"model_type": "qwen2", "head_dim": 8},
		"no place for model.layers.0.self_attn.q": {"model_type": "qwen3", "attention_bias": true},
		"gemma2 has no rope_type yarn":            {"model_type": "gemma2", "rope_scaling": yarn},
		"of yarn's settings":                      {"model_type": "llama", "rope_scaling": yarn.with(settings{"beta_fast": 8})},
		"no head apart":                           {"model_type": "gemma2", "tie_word_embeddings": false},
		"at even intervals":                       {"model_type": "gemma2", "layer_types": []string{"full_attention", "sliding_attention"}},
		"scale_attn_by_inverse_layer_idx off":     {"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true},
	} {
		_, err := exportBase(t, tokenizerCase(t, "gpt2"), config, settings{}, ExportOptions{})
		wantError(t, err, words)
	}
	llama := settings{"model_type": "llama"}
	_, err := exportBase(t, tokenizerCase(t, "lines"), llama, settings{}, ExportOptions{})
	wantError(t, err, "only the pre-tokenizers of published models")
	_, err = exportBase(t, tokenizerCase(t, "gpt2"), llama, settings{}, ExportOptions{Quant: "q8"})
	wantError(t, err, "is not one of f16, bf16, q8_0, q4_0")
}

func TestExportSaysWhatDoesNotCarryOver(t *testing.T) {
	remarks, err := exportBase(t, tokenizerCase(t, "NFC"),
		settings{"model_type": "mistral", "sliding_window": 9, "intermediate_size": 40},
		settings{"chat_template_jinja": "{% for m in messages %}{{ loop.index }}{{ m.content }}<end>{% endfor %}"},
		ExportOptions{Quant: "Q4_0"})
	check(t, err)
	for _, words := range []string{"window's 9 tokens", "2 matrices are f16", "into NFC", `"<end>" ends`, "TEMPLATE differs"} {
		if !strings.Contains(remarks, words) {
			t.Errorf("no remark says %q:\n%s", words, remarks)
		}
	}
}

func TestExportLosesNoFile(t *testing.T) {
	cfg, dir := configure(t, settings{"base_model": textModel}), t.TempDir()
	to := func(ctx context.Context, name string) (Exported, error) {
		return Export(ctx, cfg, Options{}, ExportOptions{Model: ModelChoice{Base: true}, Path: filepath.Join(dir, name)})
	}
	own := filepath.Join(dir, "Modelfile")
	check(t, os.WriteFile(own, []byte("FROM mine"), 0o666))
	_, err := to(t.Context(), "Modelfile")
	wantError(t, err, "is not a GGUF file")
	must(to(t.Context(), "a.gguf"))
	e := must(to(t.Context(), "a.gguf"))
	if e.Modelfile != e.GGUF+".Modelfile" || string(must(os.ReadFile(own))) != "FROM mine" {
		t.Errorf("the Modelfile went to %s", e.Modelfile)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := to(ended, "a.gguf"); !errors.Is(err, context.Canceled) || must(os.Stat(e.GGUF)).Size() != e.Bytes {
		t.Errorf("a cancelled export returned %v, or spoilt the earlier file", err)
	}
	if files := must(os.ReadDir(dir)); len(files) != 3 {
		t.Errorf("the folder has %v", files)
	}
}
