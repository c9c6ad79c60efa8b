package train

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"encoding/binary"
	"math"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/text/tokenizer"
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

// qwenTokenizer splits text as Qwen's does.
func qwenTokenizer(t *testing.T) settings {
	asQwen := strings.NewReplacer("{1,3}", "", `"ignore_merges":true`, `"ignore_merges":false`)
	text := asQwen.Replace(string(must(json.Marshal(tokenizerCase(t, "llama3")))))
	return readJSON[settings](t, writeJSON(t, "qwen.json", jsontext.Value(text)))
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
	for _, words := range []string{"length to 9 tokens", "2 matrices are f16", "into NFC", `"<end>" ends`, "TEMPLATE differs"} {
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
	wantError(t, err, "is not an earlier export")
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

func TestNoModelfileForWhatOllamaWouldRunDifferently(t *testing.T) {
	gemma := settings{"model_type": "gemma3_text", "head_dim": 16, "sliding_window": 128, "num_hidden_layers": 6}
	tiny := settings{"hidden_size": 8, "intermediate_size": 8, "head_dim": 2}
	for _, c := range []struct {
		tokenizer string
		config    settings
		reason    string
	}{
		{"gemma", gemma, ""},
		{"gemma", gemma.with(settings{"sliding_window_pattern": 3}), "one layer of full attention in every 6"},
		{"gemma", gemma.with(settings{"sliding_window_pattern": 1}), ""},
		{"gemma", gemma.with(settings{"sliding_window": 8}), "one token more than the sliding window"},
		{"gemma", gemma.with(tiny).with(settings{"num_hidden_layers": 34}), "of 34 layers by 8"},
		{"gemma", gemma.with(tiny).with(settings{"num_hidden_layers": 34, "rope_scaling": settings{"rope_type": "linear", "factor": 8}}), ""},
		{"gemma", gemma.with(tiny).with(settings{"num_hidden_layers": 26, "final_logit_softcapping": 9}), "ignores final_logit"},
		{"gemma", gemma.with(settings{"model_type": "gemma2", "layer_types": slices.Repeat([]string{
			"sliding_attention", "sliding_attention", "full_attention",
		}, 2)}), "one layer of full attention in every 2"},
		{"llama2", gemma, "puts no space before a text"},
		{"llama3", gemma, "only as Gemma's or GPT-2's tokenizer"},
		{"llama3", settings{"model_type": "qwen3"}, "as Qwen's tokenizer does"},
	} {
		path := filepath.Join(t.TempDir(), "model.gguf")
		remarks, err := exportBase(t, tokenizerCase(t, c.tokenizer), c.config, settings{}, ExportOptions{Path: path})
		check(t, err)
		must(os.Stat(path))
		wantWords(t, remarks, c.reason)
		if written := durable.Exists(filepath.Dir(path), "Modelfile"); written != (c.reason == "") {
			t.Errorf("for %v, whether there is a Modelfile is %v:\n%s", c.config, written, remarks)
		}
	}
}

// ggufNumber returns the four bytes of a field's value, which follow its key and the code of its type.
func ggufNumber(t *testing.T, file []byte, key string) uint32 {
	t.Helper()
	_, rest, found := bytes.Cut(file, append(binary.LittleEndian.AppendUint64(nil, uint64(len(key))), key...))
	if !found {
		t.Fatalf("the file has no %s", key)
	}
	return binary.LittleEndian.Uint32(rest[4:])
}

func TestExportKeepsWhatTheFolderSays(t *testing.T) {
	base := baseWith(t, nil, map[string]string{assemble.GenerationFile: `{
		"eos_token_id": [1, 2, 3, 4, 5, 6], "do_sample": true, "temperature": 0.25, "top_k": 20
	}`})
	cfg := configure(t, settings{
		"base_model": base, "max_steps": 1, "sequence_len": 5000, "tokens": []string{"<one>", "<two>", "<|im_end|>"},
		"chat_template_kwargs": settings{"motto": "Ahoy"},
		"datasets": []settings{
			chatData(t, "{{ motto }}"+endingWith("<one>")), chatData(t, endingWith("<|im_end|>")), chatData(t, endingWith("<two>")),
		},
	})
	must(Run(t.Context(), cfg, Options{Threads: 1}))
	e := must(Export(t.Context(), cfg, Options{}, ExportOptions{}))
	file, tok := must(os.ReadFile(e.GGUF)), must(tokenizer.Load(cfg.settings.OutputDir))
	for role, want := range map[string]string{"eos": "</s>", "eot": "<one>", "eom": "<two>", "fim_pad": tok.Token(1)} {
		if got := tok.Token(int32(ggufNumber(t, file, "tokenizer.ggml."+role+"_token_id"))); got != want {
			t.Errorf("the %s token is %s, want %s", role, got, want)
		}
	}
	for key, want := range map[string]uint32{
		"llama.context_length": 5000, "general.sampling.top_k": 20, "general.sampling.temp": math.Float32bits(0.25),
	} {
		if got := ggufNumber(t, file, key); got != want {
			t.Errorf("%s has the bits %d, want %d", key, got, want)
		}
	}
	if !bytes.Contains(file, []byte(`{% set motto = "Ahoy" %}`)) {
		t.Error("the template in the GGUF lacks chat_template_kwargs")
	}
	wantWords(t, string(must(os.ReadFile(e.Modelfile))), `stop "<two>"`, "num_ctx 5000\n", "temperature 0.25\n", "top_k 20\n",
		"repeat_penalty 1\n")
}

func TestTheModelfileFollowsASystemPromptThatMoves(t *testing.T) {
	const beforeLastQuestion = "{% set system = messages[0].content if messages[0].role == 'system' else '' %}" +
		"{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[Q]{{ system if loop.last }} {{ m.content }}[A]" +
		"{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
	remarks, err := exportBase(t, tokenizerCase(t, "gpt2"), settings{"model_type": "llama"},
		settings{"chat_template_jinja": beforeLastQuestion}, ExportOptions{})
	if err != nil || strings.Contains(remarks, "TEMPLATE differs") {
		t.Errorf("got %v, with the remarks:\n%s", err, remarks)
	}
}
