package config

import (
	"reflect"
	"testing"
)

func TestKeysForExpertsAndQuantizedWeights(t *testing.T) {
	c := mustParse(t, minimal+`adapter: qlora
quantize_moe_experts: true
lora_target_parameters: experts.down_proj
model_quantization_config: Mxfp4Config
model_quantization_config_kwargs: {dequantize: true, modules_to_not_convert: [router]}
model_config: {output_router_logits: true}
plugins: [axolotl.integrations.expert_parallel.ExpertParallelPlugin]`, nil)
	got := []any{c.QuantizeExperts, c.LoRA.Parameters, c.Quantization, c.ModelOverrides}
	want := []any{
		true, []string{"experts.down_proj"}, Quantization{MXFP4, true, []string{"router"}},
		map[string]any{"output_router_logits": true},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for text, problem := range map[string]string{
		"quantize_moe_experts: true":                                   "c.yml:4: quantize_moe_experts: needs a quantized base",
		"output_router_logits: true":                                   "c.yml:4: output_router_logits: unknown key here; it is a field",
		"model_quantization_config: Awq":                               "c.yml:4: model_quantization_config: expected Mxfp4Config or",
		"model_quantization_config_kwargs: {dequantize: true}":         "c.yml:4: model_quantization_config_kwargs: needs",
		"lora_dropout: 0.1\nadapter: lora\nlora_target_parameters: up": "c.yml:4: lora_dropout: cannot be combined",
	} {
		_, err := parse(minimal+text, nil)
		wantProblem(t, err, problem)
	}
}
