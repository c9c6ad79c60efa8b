package freeze

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// tiedLlama returns a model of 13 layers and 10 tokens, with an adapter on its first layer.
func tiedLlama(t testing.TB) *family.Model {
	dir := t.TempDir()
	const text = `{"model_type": "llama", "vocab_size": 10, "hidden_size": 4, "intermediate_size": 6,
		"num_hidden_layers": 13, "num_attention_heads": 2, "tie_word_embeddings": true}`
	if err := os.WriteFile(filepath.Join(dir, family.ConfigFile), []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	m, err := family.Load(dir, nil, tensor.Float32)
	if err != nil {
		t.Fatal(err)
	}
	m.Params.Linears()[0].AddLoRA(nn.LoRA{Rank: 2, Scale: 1})
	return m
}

// apply returns the rows of the base model that train under patterns, which white space separates.
func apply(t *testing.T, patterns string) (trains string, notices []string, err error) {
	m, c := tiedLlama(t), &config.Config{UnfrozenParameters: strings.Fields(patterns)}
	_, notices, err = Apply(m, c.UnfrozenParameters, c, nil, graph.Range{Start: 7, End: 9})
	var parts []string
	for _, p := range m.Params.All() {
		if rows := p.Training(); p.IsAdapter() && rows[0] != allRows(p) {
			t.Errorf("%s trains only %v", p.Name(), rows)
		} else if !p.IsAdapter() && len(rows) > 0 {
			parts = append(parts, strings.TrimSuffix(strings.TrimPrefix(p.Name(), "model."), ".weight")+fmt.Sprint(rows))
		}
	}
	return strings.Join(parts, " "), notices, err
}

func TestPatterns(t *testing.T) {
	for patterns, want := range map[string]string{
		"model.norm":                             "norm[{0 4}]",
		`model\.norm`:                            "norm[{0 4}]",
		"base_model.model.model.norm":            "norm[{0 4}]",
		"(?!model.(layers|embed)|lm_head)":       "norm[{0 4}]",
		"^model.embed_tokens.weight$[:3]":        "embed_tokens[{0 3}]",
		"lm_head[6:]":                            "embed_tokens[{6 10}]",
		"lm_head[9]":                             "embed_tokens[{9 10}]",
		"lm_head[new]":                           "embed_tokens[{7 9}]",
		"lm_head[] lm_head[2]":                   "embed_tokens[{0 10}]",
		"lm_head[:] lm_head[2]":                  "embed_tokens[{0 10}]",
		"lm_head[4:7] .+embed[1:3] lm_head[2:4]": "embed_tokens[{1 7}]",
		"lm_head[8:] lm_head[0]":                 "embed_tokens[{0 1} {8 10}]",
		"model.layers.1[1-2].mlp.up":             "layers.11.mlp.up_proj[{0 6}] layers.12.mlp.up_proj[{0 6}]",
		"model.layers.1.mlp.up":                  "layers.1.mlp.up_proj[{0 6}]",
		"model.layers.*2.input":                  "layers.2.input_layernorm[{0 4}] layers.12.input_layernorm[{0 4}]",
		"model.layers.0.self_attn.q_proj[3]":     "layers.0.self_attn.q_proj[{3 4}]",
		".*base_layer":                           "layers.0.self_attn.q_proj[{0 4}]",
		".*lora_":                                "",
	} {
		if got, notices, err := apply(t, patterns); got != want || notices != nil || err != nil {
			t.Errorf("%s: got %q, %q and %v, want %q", patterns, got, notices, err, want)
		}
	}
}

func TestARangeNarrowsAWholeTensor(t *testing.T) {
	got, notices, _ := apply(t, "model.embed_tokens lm_head[2:4]")
	if got != "embed_tokens[{2 4}]" || len(notices) != 1 {
		t.Errorf("got %q with notices %q", got, notices)
	}
}

func TestErrorsQuoteThePattern(t *testing.T) {
	for pattern, want := range map[string]string{
		"lm_head[4:4]":                   "has no rows",
		"lm_head[9:4]":                   "has no rows",
		"lm_head[:0]":                    "has no rows",
		"lm_head[10]":                    "model.embed_tokens.weight, which has 10 rows",
		"lm_head[12:]":                   "which has 10 rows",
		"lm_head[:11]":                   "which has 10 rows",
		"lm_head[99999999999999999999:]": "that many rows",
		"lm_head[-1]":                    "matches no parameter",
		"model.norm[new]":                "whose rows are not tokens",
		"model.(":                        "not a valid regex",
		"a)(b":                           "not a valid regex",
		"embed_tokens[3]":                "from the start of a name, such as model.embed_tokens.weight",
		"model.layer.3":                  "did you mean model.layers.3?",
		"model.n.rm":                     "did you mean model.norm?",
		"transformer.blocks.0":           "names such as model.embed_tokens.weight and model.layers.0.",
	} {
		_, _, err := apply(t, "lm_head "+pattern)
		if text := fmt.Sprint(err); !strings.Contains(text, "[1]: `"+pattern+"`") || !strings.Contains(text, want) {
			t.Errorf("%s: got %v, want %q", pattern, err, want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{`^model\.embed_tokens.weight$[3:]`, "lm_head[new]", ".*[0-7][:2]", `(?!a).+\`, "[]"} {
		f.Add(seed)
	}
	m := tiedLlama(f)
	f.Fuzz(func(t *testing.T, text string) {
		match, err := resolve(m, text, graph.Range{Start: 7, End: 9})
		if (err == nil) != (len(match.Selected) > 0) {
			t.Fatalf("%d selections with error %v", len(match.Selected), err)
		}
		for _, s := range match.Selected {
			if s.Rows.Start < 0 || s.Rows.Start >= s.Rows.End || s.Rows.End > s.Param.Shape()[0] {
				t.Fatalf("rows %v of %s", s.Rows, s.Param.Name())
			}
		}
	})
}
