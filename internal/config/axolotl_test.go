package config

import (
	_ "embed"
	"encoding/json/v2"
	"fmt"
	"strings"
	"testing"
)

// axolotlKeys maps each place in a config to the keys that axolotl's schema has there, with their defaults.
//
//go:embed testdata/axolotl_keys.json
var axolotlKeys []byte

func TestEveryKeyOfAxolotlPassesAtItsDefault(t *testing.T) {
	var places map[string]map[string]any
	if err := json.Unmarshal(axolotlKeys, &places); err != nil {
		t.Fatal(err)
	}
	const rest = "base_model: m\nlearning_rate: 1\nmax_steps: 1\n"
	for place, around := range map[string]string{
		"":                    "<<: %s\n" + minimal,
		"datasets":            rest + "datasets: [{<<: %s, path: a}]",
		"pretraining_dataset": rest + "pretraining_dataset: [{<<: %s, path: a}]",
		"type":                rest + "datasets: [{path: a, type: %s}]",
		"trl":                 grpo + "trl: %s",
		"fsdp_config":         minimal + "fsdp_config: %s",
	} {
		keys, err := json.Marshal(places[place])
		if err != nil || len(places[place]) == 0 {
			t.Fatalf("no keys for %q: %v", place, err)
		}
		if c, err := parse(fmt.Sprintf(around, keys), nil); err != nil {
			t.Errorf("in %q:\n%v", place, err)
		} else if len(c.Warnings) > 0 {
			t.Errorf("in %q: %q", place, c.Warnings)
		}
	}
}

func TestServicesWarnAndFeaturesAreRefused(t *testing.T) {
	c := mustParse(t, minimal+"use_ray: true\nplugins: [axolotl.integrations.swanlab.SwanLabPlugin]", nil)
	if got := strings.Join(c.Warnings, "\n"); !strings.Contains(got, "c.yml:4: use_ray: ") ||
		!strings.Contains(got, "c.yml:5: SwanLabPlugin: "+noLogger) {
		t.Errorf("got:\n%s", got)
	}
	_, err := parse(minimal+"rl: ebft", nil)
	wantProblem(t, err, "c.yml:4: rl: this version does not support ebft")
}

func TestKeysAreClassedByWhatTheyDo(t *testing.T) {
	for text, feature := range map[string]string{
		"context_parallel: {size: 2}":    "context parallelism",
		"adapter: mixlora":               "mixlora",
		"optimizer: scao":                "scao",
		"diffusion_decision: {steps: 2}": "diffusion",
	} {
		_, err := parse(minimal+text, nil)
		key, _, _ := strings.Cut(text, ":")
		wantProblem(t, err, "c.yml:4: "+key+": this version does not support "+feature)
	}
	for text, warnings := range map[string]int{
		"context_parallel: {size: 1, backend: ring}":                                         0,
		"mixlora_top_k: 2\ncut_cross_entropy_c_grad_chunk_size: auto":                        0,
		"fsdp: [full_shard]\nfsdp_config: {use_orig_params: true, sync_module_states: true}": 0, // of earlier versions
		"coreweave: {bucket: b}":                                                             1,
	} {
		if c := mustParse(t, minimal+text, nil); len(c.Warnings) != warnings {
			t.Errorf("%q: got the warnings %q", text, c.Warnings)
		}
	}
}
