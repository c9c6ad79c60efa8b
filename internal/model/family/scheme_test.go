package family

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/tensor"
)

const oneSmallLayer = `"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2,
	"head_dim": 32, "intermediate_size": 96`

func quantizedModel(modelType, scheme string) (*Model, error) {
	text := fmt.Sprintf(`{"model_type": %q, %s, "quantization_config": %s}`, modelType, oneSmallLayer, scheme)
	if modelType == "gemma3" {
		text = fmt.Sprintf(`{"model_type": "gemma3", "text_config": {%s}, "quantization_config": %s}`, oneSmallLayer, scheme)
	}
	return parse(ConfigFile, []byte(text), nil, tensor.Float32, nil)
}

func compressed(weights, rest string) string {
	return `{"quant_method": "compressed-tensors", "config_groups": {"a": {"targets": ["Linear"], "weights": {` +
		weights + `}}}` + rest + `}`
}

func TestSchemesNameTheirWeights(t *testing.T) {
	const (
		nf4   = `{"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "nf4", "llm_int8_skip_modules": ["self_attn"]}`
		fp8   = `{"quant_method": "fp8", "modules_to_not_convert": `
		nvfp4 = `"type": "float", "num_bits": 4, "group_size": 16`
	)
	for _, c := range []struct{ modelType, scheme, want string }{
		{"llama", nf4, "down_proj nf4/32, gate_proj nf4, up_proj nf4"},
		{"mixtral", nf4, ""},
		{"mixtral", nf4 + `, "transformers_version": "4.52.0"`, "down_proj nf4/32, gate_up_proj nf4"},
		{"llama", fp8 + `["model.layers.*.self_attn", "mlp.gate", "n_proj"]}`, "gate_proj fp8, up_proj fp8"},
		{"llama", fp8 + `["model.layers.0"], "weight_block_size": [128, 128]}`, ""},
		{"llama", `{"quant_method": "fp8", "weight_block_size": [8, 8]}`, ""},
		{"mixtral", fp8 + `["self_attn", "model.layers.0.block_sparse_moe.experts.0.w2"]}`, "gate_up_proj fp8"},
		{"granitemoe", fp8 + `["self_attn"]}`, ""},
		{"gemma3", fp8 + `["language_model.model.layers.0.mlp", "model.language_model.layers.0.self_attn.q_proj",
			"vision_tower.layers.0.self_attn.k_proj", "[vo]_proj", ".*[vo]_proj"]}`, "k_proj fp8"},
		{"llama", compressed(nvfp4, `, "ignore": ["re:.*attn", "model.layers.0.mlp", "model.layers.0.mlp.up_proj"]`),
			"down_proj fp4/16, gate_proj fp4/16"},
		{"llama", `{"quant_method": "compressed-tensors", "ignore": ["re:.*attn"], "config_groups": {
			"a": {"targets": ["re:.*down_proj"], "weights": {"type": "float", "block_structure": [32, 32]}},
			"b": {"targets": ["Linear"], "weights": {` + nvfp4 + `}}}}`,
			"down_proj fp8/32, gate_proj fp4/16, up_proj fp4/16"},
		{"mixtral", `{"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["model.layers.0.self_attn*"]}`,
			"down_proj fp4/16, gate_up_proj fp4/16"},
		{"llama", `{"quant_method": "modelopt", "quantization": {"quant_algo": "FP8", "exclude_modules": ["*_attn*", "*p_proj"]}}`,
			"down_proj fp8, gate_proj fp8"},
		{"llama", `{"quant_algo": "FP8", "ignore": ["*.mlp.*", "*[qkv]_proj"]}`, "o_proj fp8"},
	} {
		m, err := quantizedModel(c.modelType, c.scheme)
		if err != nil {
			t.Fatal(err)
		}
		formats, err := m.ShippedFormats()
		var got []string
		for p, format := range formats {
			p.Freeze()
			p.Quantize(format)
			if p.Quantization() != 0 {
				_, leaf, _ := strings.CutLast(strings.TrimSuffix(p.Name(), ".weight"), ".")
				got = append(got, fmt.Sprint(leaf, " ", format))
			}
		}
		slices.Sort(got)
		if err != nil || strings.Join(got, ", ") != c.want {
			t.Errorf("%s with %s: got %q (%v), want %s", c.modelType, c.scheme, got, err, c.want)
		}
		if saved := m.Wrap(m.Config(tensor.BFloat16)); strings.Contains(string(saved), "quant") {
			t.Errorf("the saved config is %s", saved)
		}
	}
}

func TestOtherSchemesAreRefusedByName(t *testing.T) {
	for scheme, want := range map[string]string{
		`{"quant_method": "gptq", "bits": 4}`:                           `the quant_method "gptq"; use the model that it was`,
		`{"quant_method": "bitsandbytes", "load_in_8bit": true}`:        "with load_in_8bit: true",
		`{"load_in_4bit": true}`:                                        `bnb_4bit_quant_type is not "nf4"`,
		`{"quant_method": "fp8", "fmt": "e5m2"}`:                        `fmt "e5m2" is not supported`,
		`{"quant_method": "fp8", "weight_block_size": [128]}`:           "must be two whole numbers",
		`{"quant_method": "fp8", "modules_to_not_convert": [1]}`:        "must list the names of modules",
		`{"quant_method": "mxfp4", "modules_to_not_convert": ["a(b"]}`:  "not a valid regex",
		`{"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}`:       `quant_algo "NVFP4_AWQ" is not supported`,
		compressed(`"type": "int", "num_bits": 4`, ""):                  `weights.type "int" is not supported`,
		compressed(`"type": "float", "symmetric": false`, ""):           "symmetric false is not supported",
		compressed(`"type": "float"`, `, "transform_config": {"u": 1}`): "transform_config is not supported",
		`"fp8"`: "quantization_config must be an object",
	} {
		if _, err := quantizedModel("llama", scheme); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", scheme, err, want)
		}
	}
}
