package family

import (
	"encoding/json/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

func configOf(modelType, fields string) string {
	return `{"model_type": "` + modelType + `", ` + fields + `}`
}

func repeated(item string, count int) string {
	return "[" + strings.Repeat(item+", ", count-1) + item + "]"
}

const (
	qwenFields = `"attention_dropout": 0.0, "bos_token_id": 151643, "eos_token_id": 151645, "hidden_act": "silu",
		"initializer_range": 0.02, "rms_norm_eps": 1e-06, "rope_theta": 1000000.0, "tie_word_embeddings": true,
		"torch_dtype": "bfloat16", "use_cache": true, "use_sliding_window": false, "vocab_size": 151936, `
	phiFields = `"architectures": ["Phi3ForCausalLM"], "attention_bias": false, "embd_pdrop": 0.0, "resid_pdrop": 0.0,
		"auto_map": {"AutoConfig": "configuration_phi3.Phi3Config",
			"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
		"hidden_size": 3072, "original_max_position_embeddings": 4096, "rope_theta": 10000.0, `
	gemma3With4B = `"architectures": ["Gemma3ForConditionalGeneration"], "boi_token_index": 255999,
		"eoi_token_index": 256000, "eos_token_id": [1, 106], "image_token_index": 262144, "initializer_range": 0.02,
		"mm_tokens_per_image": 256, "torch_dtype": "bfloat16", "transformers_version": "4.50.0.dev0",
		"text_config": {"hidden_size": 2560, "intermediate_size": 10240, "model_type": "gemma3_text",
			"num_hidden_layers": 34, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024},
		"vision_config": {"hidden_size": 1152, "model_type": "siglip_vision_model", "vision_use_head": false}`
)

func TestPublishedDescendantsOfLlama(t *testing.T) {
	type summary struct{ elements, maxPositions, window, slidingLayers int }
	for name, c := range map[string]struct {
		config string
		want   summary
	}{
		"Qwen2.5-0.5B": {configOf("qwen2", qwenFields+`"architectures": ["Qwen2ForCausalLM"], "hidden_size": 896,
			"intermediate_size": 4864, "max_window_layers": 21, "num_attention_heads": 14, "num_hidden_layers": 24,
			"num_key_value_heads": 2, "sliding_window": 32768, "use_mrope": false`), summary{494_032_768, 0, 0, 0}},
		"Qwen3-0.6B": {configOf("qwen3", qwenFields+`"architectures": ["Qwen3ForCausalLM"], "attention_bias": false,
			"head_dim": 128, "hidden_size": 1024, "intermediate_size": 3072, "max_window_layers": 28,
			"num_attention_heads": 16, "num_hidden_layers": 28, "num_key_value_heads": 8, "rope_scaling": null,
			"sliding_window": null`), summary{596_049_920, 0, 0, 0}},
		"Mistral-7B-v0.1": {`{"model_type": "mistral"}`, summary{7_241_732_096, 0, 4096, 32}},
		"Mistral-7B-v0.3": {configOf("mistral", `"architectures": ["MistralForCausalLM"], "sliding_window": null,
			"rope_theta": 1000000.0, "vocab_size": 32768`), summary{7_248_023_552, 0, 0, 0}},
		"gemma-2-9b": {configOf("gemma2", `"architectures": ["Gemma2ForCausalLM"], "attn_logit_softcapping": 50.0,
			"cache_implementation": "hybrid", "final_logit_softcapping": 30.0, "hidden_act": "gelu_pytorch_tanh",
			"hidden_activation": "gelu_pytorch_tanh", "hidden_size": 3584, "intermediate_size": 14336,
			"num_attention_heads": 16, "num_hidden_layers": 42, "num_key_value_heads": 8, "query_pre_attn_scalar": 256,
			"sliding_window": 4096, "sliding_window_size": 4096`), summary{9_241_705_984, 0, 4096, 21}},
		"gemma-3-1b": {configOf("gemma3_text", `"architectures": ["Gemma3ForCausalLM"], "attn_logit_softcapping": null,
			"cache_implementation": "hybrid", "final_logit_softcapping": null, "hidden_size": 1152,
			"intermediate_size": 6912, "num_attention_heads": 4, "num_key_value_heads": 1, "rope_local_base_freq": 10000,
			"rope_scaling": null, "rope_theta": 1000000, "sliding_window": 512, "sliding_window_pattern": 6,
			"use_bidirectional_attention": false, "vocab_size": 262144`), summary{999_885_952, 0, 512, 22}},
		"gemma-3-4b": {configOf("gemma3", gemma3With4B), summary{3_880_263_168, 0, 1024, 29}},
		"Phi-3-mini-4k": {configOf("phi3", phiFields+`"rope_scaling": null, "sliding_window": 2047`),
			summary{3_821_079_552, 0, 2047, 32}},
		"Phi-4-mini": {configOf("phi3", phiFields+`"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": false,
			"max_position_embeddings": 131072, "mlp_bias": false, "num_attention_heads": 24, "num_key_value_heads": 8,
			"partial_rotary_factor": 0.75, "sliding_window": 262144, "tie_word_embeddings": true, "vocab_size": 200064,
			"rope_scaling": {"type": "longrope", "long_factor": `+repeated("2", 48)+`,
				"short_factor": `+repeated("1.0", 48)+`}`), summary{3_836_021_760, 4096, 262144, 32}},
	} {
		m := mustParse(t, c.config, "")
		sliding := slices.DeleteFunc(windows(m), func(window int) bool { return window == 0 })
		got := summary{elements(m), m.MaxPositions, slices.Max(append(sliding, 0)), len(sliding)}
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
		if strings.Contains(string(m.Config(tensor.Float32)), "auto_map") {
			t.Errorf("%s: the saved config names code that is not saved", name)
		}
	}
}

func windows(m *Model) []int {
	if all := m.Architecture().Windows; all != nil {
		return all
	}
	return make([]int, len(m.decoder.layers))
}

func TestWindowsAsReadAndAsSaved(t *testing.T) {
	const listed = `, "layer_types": ["full_attention", "sliding_attention", "full_attention"]`
	for _, c := range []struct {
		modelType, fields, overrides string
		want                         []int
	}{
		{"qwen2", `, "max_window_layers": 1`, ``, []int{0, 0, 0}},
		{"qwen2", `, "max_window_layers": 1`, `{"use_sliding_window": true}`, []int{0, 9, 9}},
		{"qwen3", `, "use_sliding_window": true` + listed, ``, []int{0, 9, 0}},
		{"mistral", ``, `{"sliding_window": null}`, []int{0, 0, 0}},
		{"mistral", listed, ``, []int{0, 9, 0}},
		{"gemma2", ``, ``, []int{9, 0, 9}},
		{"gemma2", listed, `{"num_hidden_layers": 2}`, []int{0, 9}},
		{"gemma3_text", `, "sliding_window_pattern": 3`, ``, []int{9, 9, 0}},
		{"gemma3_text", `, "sliding_window_pattern": 3` + listed, ``, []int{0, 9, 0}},
	} {
		m := mustParse(t, configOf(c.modelType, `"num_hidden_layers": 3, "sliding_window": 9`+c.fields), c.overrides)
		saved := mustParse(t, string(m.Config(tensor.Float32)), "")
		if !slices.Equal(windows(m), c.want) || !slices.Equal(windows(saved), c.want) {
			t.Errorf("%+v: read as %v and saved as %v", c, windows(m), windows(saved))
		}
	}
}

func TestConfigsOfTransformers4(t *testing.T) {
	for name, changes := range map[string]string{
		"qwen2": `{"rope_theta": 10000}`,
		"qwen3": `{"rope_theta": 100,
			"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 16}}`,
		"gemma2": `{"rope_theta": 10000}`,
		"gemma3_text": `{"rope_theta": 50, "rope_local_base_freq": 20, "sliding_window_pattern": 2,
			"rope_scaling": {"rope_type": "linear", "factor": 8}}`,
		"phi3-longrope": `{"partial_rotary_factor": 0.75,
			"rope_scaling": {"type": "su", "short_factor": [1.1, 1.5, 2], "long_factor": [3, 5, 9]}}`,
	} {
		t.Run(name, func(t *testing.T) {
			folder, overrides := filepath.Join("testdata", name), object{"rope_parameters": nil}
			if !strings.HasPrefix(name, "phi3") {
				overrides["layer_types"] = nil
			}
			check(t, json.Unmarshal([]byte(changes), &overrides))
			h := newHarness(t, folder, overrides, tensor.Float32, engine.Options{})
			compare(t, h.run(h.evaluate, readBatch(t)), h.golden(folder), 1e-5)
		})
	}
}

func TestRefusalsOfDescendants(t *testing.T) {
	const short = `"type": "longrope", "short_factor": `
	for _, c := range []struct{ modelType, fields, want string }{
		{"lama", `"vocab_size": 9`, `"lama" is not supported, and the nearest that is supported is llama; the`},
		{"phimoe", `"vocab_size": 9`, "the nearest that is supported is phi3;"},
		{"bert", `"vocab_size": 9`, `"bert" is not supported; the supported`},
		{"mistral3", `"vocab_size": 9`, "text_config is missing"},
		{"mistral3", `"text_config": {"model_type": "llama"}`, `text_config.model_type "llama" is not supported`},
		{"qwen2", `"layer_types": ` + repeated(`"sliding_attention"`, 32), "sliding_window is switched off, but layer 0"},
		{"qwen3", `"layer_types": ` + repeated(`{}`, 32), "layer_types {} is not supported"},
		{"qwen3", `"layer_types": ["full_attention"]`, "layer_types lists 1 layers, but num_hidden_layers is 32"},
		{"qwen3", `"rope_theta": 1, "rope_scaling": {"type": "yarn", "factor": 2}`, "must be above 1 for yarn"},
		{"qwen3", `"rope_scaling": {"type": "yarn", "factor": 2, "beta_slow": 33}`, "must be at least beta_slow"},
		{"mistral", `"sliding_window": 0`, "sliding_window must be a whole number from 1"},
		{"gemma2", `"attn_logit_softcapping": 0`, "attn_logit_softcapping must be a number from"},
		{"gemma3_text", `"use_bidirectional_attention": true`, "use_bidirectional_attention is not supported"},
		{"gemma3_text", `"rope_scaling": {"type": "linear", "factor": 2}`, "rope_scaling.type is read by transformers 4"},
		{"gemma3", `"quantization_config": {"bits": 4}`, "quantization_config is not supported"},
		{"phi3", `"partial_rotary_factor": 0.1`, "must be a fraction that selects an even number"},
		{"phi3", `"rope_scaling": {"type": "linear"}`, "the supported types are default, longrope, su"},
		{"phi3", `"rope_scaling": {` + short + `[1]}`, "short_factor must list 48 numbers, not 1"},
		{"phi3", `"rope_scaling": {` + short + repeated("0", 48) + `}`, "short_factor must list numbers above 0"},
	} {
		_, err := parseText(t, configOf(c.modelType, c.fields), "")
		wantError(t, err, c.want)
	}
}

func TestDecayAndLoRATargets(t *testing.T) {
	exempt := regexp.MustCompile(`bias|layernorm|[._]norm\.|\.ln_|\.norm_f\.`) // biases and norms, as in transformers
	eachGolden(t, func(t *testing.T, folder string) {
		m, err := Load(folder, nil, tensor.Float32)
		check(t, err)
		for _, p := range m.Params.All() {
			if !p.IsFixed() && p.Decays() == exempt.MatchString(p.Name()) {
				t.Errorf("%s: Decays is %v", p.Name(), p.Decays())
			}
		}
		if len(m.LoRATargets()) == 0 {
			t.Error("LoRA has no default targets")
		}
		for _, target := range m.LoRATargets() {
			if !slices.ContainsFunc(m.Params.Linears(), func(l *nn.Linear) bool { return filepath.Ext(l.Name()) == "."+target }) {
				t.Errorf("%s names no linear layer", target)
			}
		}
	})
}
