package family

import (
	"encoding/json/jsontext"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// The saved configs spell out every field. These have only those that the models were made from.
func TestMissingFieldsTakeTransformersDefaults(t *testing.T) {
	var cases []struct {
		Model       string         `json:"model"`
		Config      jsontext.Value `json:"config"`
		DefaultSize int            `json:"defaultSize"`
	}
	readJSON(t, "testdata/defaults.json", &cases)
	for _, c := range cases {
		t.Run(c.Model, func(t *testing.T) {
			folder := filepath.Join("testdata", c.Model)
			m, err := parse(ConfigFile, c.Config, nil, tensor.Float32, nil)
			check(t, err)
			h := harness{T: t, model: m, evaluate: lossGraph(m, false)}
			h.runner = startModel(t, m, folder, engine.Options{}, h.evaluate)
			compare(t, h.run(h.evaluate, readBatch(t)), h.golden(folder), 1e-5)

			m, err = parse(ConfigFile, fmt.Appendf(nil, `{"model_type": %q}`, m.family.modelType), nil, tensor.Float32, nil)
			check(t, err)
			size := 0
			for _, p := range m.Params.All() {
				size += p.Shape().Len()
			}
			if size != c.DefaultSize {
				t.Errorf("the default model has %d parameters, want %d", size, c.DefaultSize)
			}
		})
	}
}

func TestTemperatureCountsWholePeriods(t *testing.T) {
	positions := []int32{0, 8190, 8191, 8192, 24574, 24575, maxPositions - 1}
	g := graph.New("temperature")
	g.Output("factors", (&temperature{rate: 1, period: 8192, offset: 1}).at(g.Constant(tensor.FromInt32s(positions, len(positions)))))
	program, err := engine.Compile(engine.Options{}, g)
	check(t, err)
	runner, err := program.Start()
	check(t, err)
	t.Cleanup(func() { check(t, runner.Close()) })
	want := []float32{1, 1, 1.6931472, 1.6931472, 2.0986123, 2.3862944, 8.625107} // 1 + ln of 1, 1, 2, 2, 3, 4 and 2049
	compare(t, harness{T: t, runner: runner}.run(g, nil), results{"factors": want}, 1e-6)
}

func TestBadSettingsOfMechanismsAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"mixtral", `"num_experts_per_tok": 9`, "num_experts_per_tok (9) must not be above"},
		{"deepseek_v3", `"n_group": 3`, "must be a multiple of n_group (3)"},
		{"deepseek_v3", `"n_group": 256`, "at least two"},
		{"deepseek_v3", `"topk_group": 9`, "must not be above n_group"},
		{"deepseek_v3", `"n_group": 64, "topk_group": 1`, "keeps 4 experts"},
		{"deepseek_v3", `"qk_rope_head_dim": 7`, "qk_rope_head_dim must be an even number"},
		{"deepseek_v3", `"num_key_value_heads": 8`, "must equal num_attention_heads"},
		{"qwen3_next", `"linear_num_key_heads": 5`, "linear_num_value_heads (32) must be a multiple"},
		{"qwen3_moe", `"mlp_only_layers": ["first"]`, "mlp_only_layers must list whole numbers"},
		{"qwen4_text", `"output_gate_type": "relu"`, "must be silu or sigmoid"},
		{"granitemoehybrid", `"mamba_d_head": 7`, "must be the recurrence's width"},
		{"granitemoehybrid", `"time_step_limit": [1, 0.5]`, "a lower and a higher number"},
		{"falcon_h1", `"ssm_multipliers": [1]`, "must list 5 numbers"},
		{"nemotron_h", `"hybrid_override_pattern": "MX"`, `has the letter "X"`},
		{"nemotron_h", `"hybrid_override_pattern": ""`, "num_hidden_layers must be from 1"},
		{"smollm3", `"no_rope_layers": [1]`, "no_rope_layers lists 1 layers"},
		{"gemma4_text", `"num_kv_shared_layers": 28`, "leaves no layer of type full_attention"},
		{"gemma4_text", `"enable_moe_block": true`, "num_experts is missing"},
		{"gemma4_text", `"per_layer_config": {"0": {"head_dim": 8}}`, "gives layer 0 other heads"},
		{"gemma4_text", `"vocab_size_per_layer_input": 10`, "every token has a row"},
		{"gemma4_text", `"use_bidirectional_attention": "all"`, "use a causal language model"},
		{"olmo3", `"rope_parameters": {"rope_theta": 5}`, "must have an object for each"},
		{"llama4_text", `"attention_chunk_size": null, "num_hidden_layers": 1, "layer_types": ["chunked_attention"]`, "is switched off"},
	} {
		_, err := parse(ConfigFile, fmt.Appendf(nil, `{"model_type": %q, %s}`, c[0], c[1]), nil, tensor.Float32, nil)
		wantError(t, err, c[2])
	}
}

func TestPublishedSpellingsAreRead(t *testing.T) {
	for _, config := range []string{
		`"model_type": "nemotron_h", "time_step_limit": [0.0, Infinity]`,
		`"model_type": "granitemoehybrid", "num_local_experts": 0, "num_experts_per_tok": 0, "num_hidden_layers": 2,
			"layer_types": ["mamba", "attention"], "time_step_limit": [0.0, {"__float__": "Infinity"}]`,
		`"model_type": "llama4_text", "attn_temperature_tuning": 4, "no_rope_layers": [], "rope_scaling": {"rope_type": "llama3",
			"factor": 16, "low_freq_factor": 1, "high_freq_factor": 1, "original_max_position_embeddings": 8192}`,
	} {
		m, err := parse(ConfigFile, []byte("{"+config+"}"), nil, tensor.Float32, nil)
		check(t, err)
		if r := m.settings.rope; r != nil && slices.ContainsFunc(r.angles, func(angle float32) bool { return !(angle > 0) }) {
			t.Errorf("%s gives the angles %v", config, r.angles)
		}
	}
}
