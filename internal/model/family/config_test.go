package family

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

type object = map[string]any

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func readJSON(t *testing.T, path string, into any) {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	check(t, json.Unmarshal(text, into, json.MatchCaseInsensitiveNames(true)))
}

func llamaWith(fields string) string { return `{"model_type": "llama", ` + fields + `}` }
func gpt2With(fields string) string  { return `{"model_type": "gpt2", ` + fields + `}` }

// parseText takes the overrides as JSON, or "" for none.
func parseText(t testing.TB, config, overrides string) (*Model, error) {
	var changes object
	if overrides != "" {
		check(t, json.Unmarshal([]byte(overrides), &changes))
	}
	return parse(ConfigFile, []byte(config), changes, tensor.Float32, nil)
}

func mustParse(t *testing.T, config, overrides string) *Model {
	t.Helper()
	m, err := parseText(t, config, overrides)
	check(t, err)
	return m
}

func elements(m *Model) (count int) {
	for _, p := range m.Params.All() {
		count += p.Shape().Len()
	}
	return count
}

const llama3Scaling = `"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "rope_type": "llama3"`

func TestPublishedConfigs(t *testing.T) {
	type summary struct {
		elements, vocabulary, maxPositions, bos int
		eos                                     []int
		dropout                                 bool
	}
	for name, c := range map[string]struct {
		config string
		want   summary
	}{
		"Llama's defaults": {`{"model_type": "llama"}`, summary{6_738_415_616, 32000, 0, 1, []int{2}, false}},
		"GPT-2's defaults": {`{"model_type": "gpt2"}`, summary{124_439_808, 50257, 1024, 50256, []int{50256}, true}},
		"SmolLM2": {llamaWith(`"architectures": ["LlamaForCausalLM"], "hidden_size": 576, "intermediate_size": 1536,
			"is_llama_config": true, "num_attention_heads": 9, "num_hidden_layers": 30, "num_key_value_heads": 3,
			"pad_token_id": 2, "pretraining_tp": 1, "rope_interleaved": false, "rope_scaling": null,
			"rope_theta": 100000, "tie_word_embeddings": true, "torch_dtype": "bfloat16", "use_cache": true,
			"transformers.js_config": {"kv_cache_dtype": {"fp16": "float16"}}, "vocab_size": 49152`),
			summary{134_515_008, 49152, 0, 1, []int{2}, false}},
		"distilgpt2": {gpt2With(`"_num_labels": 1, "id2label": {"0": "LABEL_0"}, "n_ctx": 1024, "n_layer": 6,
			"summary_activation": null, "summary_type": "cls_index", "pruned_heads": {}, "add_cross_attention": false,
			"task_specific_params": {"text-generation": {"do_sample": true}}`),
			summary{81_912_576, 50257, 1024, 50256, []int{50256}, true}},
		"null and listed ids": {llamaWith(`"bos_token_id": null, "eos_token_id": [7, 32000, 9], "new_field": null`),
			summary{6_738_415_616, 32000, 0, -1, []int{7, 9}, false}},
	} {
		m := mustParse(t, c.config, "")
		got := summary{elements(m), m.Vocabulary, m.MaxPositions, m.BOS, m.EOS, m.HasDropout}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	const plain, file, override = `{"model_type": "llama"}`, "config.json: ", "overrides_of_model_config: "
	for _, c := range []struct{ config, overrides, want string }{
		{``, ``, file + "line 1: not valid JSON"},
		{"{\n\"a\": 1,\n\"b\": None}", ``, file + "line 3: not valid JSON"},
		{plain + "{}", ``, "not valid JSON"},
		{`[1]`, ``, "expected a JSON object, found [1]"},
		{llamaWith(`"id2label": ` + strings.Repeat("[", 40) + strings.Repeat("]", 40)), ``, "limit of 32 levels"},
		{`{}`, ``, "model_type is missing"},
		{`{"model_type": "mamba"}`, ``, `model_type "mamba" is not supported; the supported architectures are cohere2, `},
		{llamaWith(`"architectures": ["LlamaForQuestionAnswering"]`), ``, `"LlamaForQuestionAnswering" is not`},
		{llamaWith(`"quantization_config": {"bits": 4}`), ``, file + "quantization_config is not supported"},
		{gpt2With(`"add_cross_attention": true`), ``, "add_cross_attention is not supported"},
		{gpt2With(`"activation_function": "mish"`), ``, `activation_function "mish" is not supported`},
		{plain, `{"a\nb": 2}`, `"a\nb" is not a field`},
		{plain, `{"sliding_window": 9}`, override + "sliding_window is not a field of this model"},
		{plain, `{"partial_rotary_factor": 0.5}`, override + "partial_rotary_factor must be 1"},

		{llamaWith(`"hidden_size": "64"`), ``, `hidden_size must be a whole number from 1 to 131072, not "64"`},
		{llamaWith(`"num_attention_heads": 0`), ``, "num_attention_heads must be a whole number from 1"},
		{llamaWith(`"num_hidden_layers": 1000000000`), ``, "from 1 to 1024, not 1000000000"},
		{llamaWith(`"vocab_size": 1.5`), ``, "vocab_size must be a whole number"},
		{llamaWith(`"num_key_value_heads": 5`), ``,
			"num_attention_heads (32) must be a multiple of num_key_value_heads (5)"},
		{llamaWith(`"head_dim": 7`), ``, "head_dim (by default hidden_size / num_attention_heads) must be an even"},
		{llamaWith(`"pad_token_id": 32000`), ``, "pad_token_id must be a whole number from -32000 to 31999"},
		{llamaWith(`"eos_token_id": ["</s>"]`), ``, "eos_token_id must be a token id"},
		{llamaWith(`"rms_norm_eps": 1e999`), ``, "rms_norm_eps must be a number"},
		{llamaWith(`"mlp_bias": 1`), ``, "mlp_bias must be true or false, not 1"},
		{gpt2With(`"attn_pdrop": 1`), ``, "attn_pdrop must be at least 0 and below 1"},

		{llamaWith(`"rope_scaling": {"type": "dynamic"}`), ``, `rope_scaling.type "dynamic" is not supported`},
		{llamaWith(`"rope_parameters": {"rope_type": "su"}`), ``, `rope_parameters.rope_type "su" is not supported`},
		{llamaWith(`"rope_scaling": {"rope_type": "llama3"}`), ``, "rope_scaling.factor is missing"},
		{llamaWith(`"rope_parameters": {"rope_theta": 10}`), `{"rope_theta": 20}`, override + "rope_theta (20) disagrees"},
		{llamaWith(`"rope_parameters": {"rope_theta": 10}`), `{"rope_scaling": {` + llama3Scaling + `}}`,
			override + "rope_scaling disagrees with rope_parameters"},
		{llamaWith(`"rope_scaling": {` + llama3Scaling + `}`), `{"rope_scaling": {"type": "linear"}}`,
			override + `rope_scaling.type "linear" disagrees`},
		{llamaWith(`"rope_scaling": {` + llama3Scaling + `}`), `{"rope_scaling": {"high_freq_factor": 0.5}}`,
			"must be at least low_freq_factor"},

		{plain, `{"num_hiden_layers": 2}`, override + "num_hiden_layers is not a field of this model; did you mean " +
			"num_hidden_layers?"},
		{plain, `{"rope_scalling": null}`, "did you mean rope_scaling?"},
		{llamaWith(`"rope_scaling": {` + llama3Scaling + `}`), `{"rope_scaling": {"factr": 2}}`, "did you mean factor?"},
		{plain, `{"hidden_size": -1}`, override + "hidden_size must be"},
		{`{"model_type": "gpt2"}`, `{"n_head": 7}`, override + "n_head (7) must divide n_embd (768)"},
	} {
		_, err := parseText(t, c.config, c.overrides)
		wantError(t, err, c.want)
	}
}

func TestRopeMatchesTransformers(t *testing.T) {
	var cases []struct {
		Config      object
		Frequencies []float64
		Gain        float64
	}
	readJSON(t, "testdata/rope.json", &cases)
	for _, c := range cases {
		scaling, _ := c.Config["rope_scaling"].(object)
		parameters := merge(scaling, object{"rope_theta": c.Config["rope_theta"]})
		version5 := merge(c.Config, object{"rope_theta": nil, "rope_scaling": nil, "rope_parameters": parameters})
		for _, config := range []object{c.Config, version5} {
			m := mustParse(t, string(formatConfig(merge(config, object{"model_type": "llama"}))), "")
			got := m.decoder.layers[0].rope
			near := func(a float32, b float64) bool { return math.Abs(float64(a)/b-1) < 3e-7 }
			if !slices.EqualFunc(got.angles, c.Frequencies, near) || !near(float32(got.gain), c.Gain) {
				t.Errorf("%v: got %v, want %v and a gain of %v", config, got, c.Frequencies, c.Gain)
			}
		}
	}
}

func TestSavedConfig(t *testing.T) {
	for _, c := range []struct{ config, overrides, want string }{
		{gpt2With(`"torch_dtype": "float16", "layer_norm_epsilon": 1e-05, "n_inner": null, "prefix": "<é>"`), ``,
			`{"layer_norm_epsilon":1e-05,"model_type":"gpt2","n_inner":null,"prefix":"<é>","torch_dtype":"bfloat16"}`},
		{gpt2With(`"dtype": "float32", "n_layer": 2, "novelty": 1`), `{"n_layer": 1, "novelty": null}`,
			`{"dtype":"bfloat16","model_type":"gpt2","n_layer":1}`},
		{gpt2With(`"id2label": {"0": 1}, "n_layer": "", "id2label": {"1": [2.50]}, "n_layer": 2`), ``,
			`{"dtype":"bfloat16","id2label":{"1":[2.50]},"model_type":"gpt2","n_layer":2}`},
		{llamaWith(`"rope_parameters": {"rope_type": "default", "rope_theta": 5.0}`),
			`{"rope_parameters": {"rope_theta": 7}}`,
			`{"dtype":"bfloat16","model_type":"llama","rope_parameters":{"rope_theta":7,"rope_type":"default"}}`},
	} {
		got := jsontext.Value(mustParse(t, c.config, c.overrides).Config(tensor.BFloat16))
		check(t, got.Compact())
		if got.String() != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestLoadReadsWindowsText(t *testing.T) {
	folder := t.TempDir()
	_, err := Load(folder, nil, tensor.Float32)
	wantError(t, err, filepath.Join(folder, ConfigFile))

	text := "\ufeff" + gpt2With("\r\n\"vocab_size\": 9\r\n") + "\r\n"
	check(t, os.WriteFile(filepath.Join(folder, ConfigFile), []byte(text), 0o600))
	m, err := Load(folder, nil, tensor.Float32)
	check(t, err)
	if m.Vocabulary != 9 {
		t.Errorf("the vocabulary has %d ids, want 9", m.Vocabulary)
	}
}

// FuzzConfig checks that a config is refused in short lines, or else builds a valid graph and is saved as the same model.
func FuzzConfig(f *testing.F) {
	paths, err := filepath.Glob("testdata/*/config.json")
	check(f, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(f, err)
		f.Add(text, []byte(`{}`))
	}
	f.Add([]byte(llamaWith(`"num_hidden_layers": 1, "rope_scaling": {`+llama3Scaling+`}`)), []byte(`{"head_dim": 2}`))
	f.Add([]byte(gpt2With(`"n_layer": 1, "n_embd": 3, "x": 1`)), []byte(`{"x": null, "n_head": 3}`))
	f.Fuzz(func(t *testing.T, config, overrides []byte) {
		changes, _ := decodeObject(overrides) // none, if they are not an object
		m, err := parse(ConfigFile, config, changes, tensor.BFloat16, nil)
		if err != nil {
			for line := range strings.Lines(err.Error()) {
				if len(line) > 400 || !strings.HasPrefix(line, ConfigFile) && !strings.HasPrefix(line, overridesKey) {
					t.Fatalf("a line is long, or does not say where the problem is: %q", line)
				}
			}
			return
		}
		g := graph.New("fuzz")
		ids := g.Input("ids", tensor.Int32, graph.Dynamic("tokens", 2))
		m.Params.Train(ids)
		m.Losses(ids, ids, ids, ids)
		check(t, g.Err())
		if saved := mustParse(t, string(m.Config(tensor.Float32)), ""); elements(saved) != elements(m) {
			t.Errorf("the saved config has %d weights, not %d", elements(saved), elements(m))
		}
	})
}
