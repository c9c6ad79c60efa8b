package peft

import (
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// keyOrigins names the key of each error.
type keyOrigins struct{ config.Origins }

func (keyOrigins) Errorf(key, format string, args ...any) error {
	return fmt.Errorf(key+": "+format, args...)
}

func load(t *testing.T, name string) *family.Model {
	t.Helper()
	m, err := family.Load("../family/testdata/"+name, nil, tensor.Float32)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// chosen returns what the saved config of a new adapter says that it adapts, with its notices, or else the error.
func chosen(m *family.Model, o config.LoRAOptions) string {
	o.Rank, o.Alpha = 2, 3
	for _, p := range m.Params.All() {
		p.Freeze()
	}
	a, err := Attach(m, Options{o, keyOrigins{}}, nil)
	if err != nil {
		return err.Error()
	}
	var saved map[string]any
	if err := json.Unmarshal(a.Config("base", ""), &saved); err != nil {
		return err.Error()
	}
	return fmt.Sprint(saved["target_modules"], saved["target_parameters"], saved["rank_pattern"], saved["alpha_pattern"],
		a.Notices())
}

func TestWhatEachSettingAdaptsInAMixture(t *testing.T) {
	const doubled = ` map[.*\.gate_up_proj:4] map[.*\.gate_up_proj:6] []`
	type options = config.LoRAOptions
	names := func(names ...string) config.Targets { return config.Targets{Names: names} }
	allLinear := options{TargetLinear: true, Targets: config.Targets{AllLinear: true}}
	for _, c := range []struct {
		model   string
		options options
		want    string
	}{
		{"mixtral", options{Parameters: []string{"experts.down_proj"}}, "[] [down_proj] <nil> <nil> []"},
		{"mixtral", options{Targets: names("w1", "w3")}, "[] [gate_up_proj]" + doubled},
		{"mixtral", options{Targets: config.Targets{Regex: `.*\.1\..*w2`}}, "[model.layers.1.mlp.experts.down_proj]"},
		{"mixtral", allLinear, "v_proj] [experts.down_proj experts.gate_up_proj gate.weight]" + doubled},
		{"mixtral", options{TargetLinear: true}, "v_proj] <nil> <nil> <nil> [the routed experts get no adapter"},
		{"qwen2_moe", options{TargetLinear: true}, "shared_expert.up_proj] [down_proj gate_up_proj]" + doubled},
		{"qwen2_moe", options{Targets: names("shared_expert.down_proj")}, "[shared_expert.down_proj] <nil>"},
		{"qwen3_5_moe_text", options{Targets: names("down_proj")}, "[down_proj] <nil>"},
		{"gpt_oss", allLinear, "set lora_target_parameters: [experts.down_proj, experts.gate_up_proj]"},
		{"falcon_h1", allLinear, "o_proj q_proj"},

		{"falcon_h1", options{Targets: names("out_proj")}, "PEFT could not load an adapter of model.layers.0.mamba.out_proj"},
		{"mixtral", options{Targets: names("w1")}, "name both or neither"},
		{"mixtral", options{Targets: names("w2"), Dropout: 0.1}, "lora_dropout: it must be 0"},
		{"mixtral", options{Parameters: []string{"experts.down_prj"}}, "did you mean experts.down_proj?"},
		{"gpt_oss", options{Targets: names("router")}, "list router.weight in lora_target_parameters"},
		{"gpt_oss", options{Targets: names("gate_up_proj")}, "the routed experts are not layers"},
		{"qwen4_text", options{Targets: names("index_qk_proj")}, "no layer is left to adapt"},
		{"llama", options{Parameters: []string{"experts.down_proj"}}, "the model has no experts"},
	} {
		if got := chosen(load(t, c.model), c.options); !strings.Contains(got, c.want) {
			t.Errorf("%s with %+v:\ngot  %s\nwant %s", c.model, c.options, got, c.want)
		}
	}
}

func TestTheFirstPatternThatMatchesCounts(t *testing.T) {
	c, err := parseConfig(lora(`"rank_pattern": {"z|0.q": 2, "q": 3}`))
	if err != nil {
		t.Fatal(err)
	}
	ranks, err := c.Ranks.valuesFor([]string{"a.0.q", "a.10.q", "a.0.qq"}, 1)
	if got := fmt.Sprint(ranks, err); got != "map[a.0.q:2 a.0.qq:1 a.10.q:3] <nil>" {
		t.Errorf("got %s", got)
	}
}

func TestStoredTensorsThatHaveNoPlace(t *testing.T) {
	for _, c := range []struct{ model, module, want string }{
		{"mixtral", "model.layers.0.block_sparse_moe.experts.0.w1", "as with transformers 4"},
		{"mixtral", "model.layers.0.mlp.experts.base_layer", "the model has no place for"},
		{"gemma3", "model.vision_tower.encoder.layers.0.self_attn.q_proj", "is not for the text model"},
	} {
		m := load(t, c.model)
		s := &Stored{tensors: map[string]safetensors.Info{}}
		err := s.index(m, []safetensors.Info{{Name: prefix + c.module + suffixA}})
		if got := fmt.Sprint(err, s.checkTensors(m)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %q", c.module, got, c.want)
		}
	}
}
