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
	_, err := parse(minimal+"rl: dpo", nil)
	wantProblem(t, err, "c.yml:4: rl: this version does not support preference")
}
