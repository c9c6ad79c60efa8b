package peft

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

// Package train tests whole adapters against PEFT's.

func lora(fields string) []byte { return []byte(`{"peft_type": "LORA", ` + fields + `}`) }

func TestBadConfigs(t *testing.T) {
	for text, want := range map[string]string{
		`[`:                               "not a JSON object",
		`null`:                            "peft_type is missing",
		`{"peft_type": "IA3"}`:            `peft_type is "IA3", but this version supports only LoRA`,
		`{"peft_type": "LORA", "r": 0}`:   "r is 0",
		`{"peft_type": "LORA", "r": "8"}`: "r has a value of the wrong kind",
		`{"peft_type": "LORA", "lora_dropout": 1}`:          "lora_dropout is 1",
		`{"peft_type": "LORA", "rank_pattern": {"a": 0}}`:   "each rank in rank_pattern",
		`{"peft_type": "LORA", "rank_pattern": {"a": "8"}}`: "rank_pattern/a has a value of the wrong kind",
		`{"peft_type": "LORA", "alpha_pattern": [2]}`:       "alpha_pattern has a value of the wrong kind",
	} {
		if _, err := parseConfig([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestVariantsAreRefusedByNameWithTheirRemedy(t *testing.T) {
	for _, c := range []struct{ fields, name, remedy string }{
		{`"kasa_config": {"beta": 0.1}`, "KaSA", mergeIt},
		{`"kasa_config": {}`, "KaSA", mergeIt},
		{`"use_dora": true`, "DoRA", mergeIt},
		{`"use_bdlora": {"nblocks": 2}`, "BD-LoRA", mergeIt},
		{`"trainable_token_indices": [3]`, "trainable tokens", mergeIt},
		{`"alora_invocation_tokens": [3]`, "aLoRA", cannotMerge},
		{`"layer_replication": [[0, 1]]`, "layer_replication", cannotMerge},
		{`"init_lora_weights": "pissa_niter_4"`, `"pissa_niter_4"`, convertIt},
		{`"init_lora_weights": "OLoRA"`, `"OLoRA"`, mergeIt},
		{`"init_lora_weights": "lora_ga"`, `"lora_ga"`, convertIt},
		{`"task_type": "QUESTION_ANS"`, "QUESTION_ANS", "causal language model"},
		{`"use_dora": true, "lora_bias": true`, "lora_bias", "DoRA"},
	} {
		_, err := parseConfig(lora(c.fields))
		if got := fmt.Sprint(err); !strings.Contains(got, c.name) || !strings.Contains(got, c.remedy) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestFieldsThatLeaveAPlainLoRAAreIgnored(t *testing.T) {
	for _, fields := range []string{
		`"use_novelty": true, "unsloth_training_method": "qlora", "peft_version": "9.0"`,
		`"init_lora_weights": "Gaussian"`, `"init_lora_weights": false`, `"init_lora_weights": "nora"`,
		`"use_qalora": true, "qalora_group_size": 16`,
		`"task_type": null, "megatron_config": {"a": 1}, "rank_pattern": {}, "kasa_config": null`,
	} {
		if c, err := parseConfig(lora(`"r": 4, "lora_alpha": 6, ` + fields)); err != nil || c.scale(c.Rank, c.Alpha) != 1.5 {
			t.Errorf("%s: got %+v and %v", fields, c, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(`{"peft_type": "LORA", "r": 4, "use_rslora": true, "rank_pattern": {"a": 2}, "modules_to_save": ["a"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseConfig([]byte(text))
		if scale := c.scale(c.Rank, c.Alpha); err == nil && (math.IsNaN(scale) || math.IsInf(scale, 0)) {
			t.Fatalf("accepted %+v", c)
		}
	})
}

func TestPEFTIsKeptOutOfAVisionTower(t *testing.T) {
	for name, want := range map[string]bool{"gemma3": true, "gemma3_text": false} {
		m, err := family.Load("../family/testdata/"+name, nil, tensor.Float32)
		if err != nil {
			t.Fatal(err)
		}
		a, err := Attach(m, Options{LoRAOptions: config.LoRAOptions{Rank: 1, Alpha: 1}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if text := string(a.Config("base", "")); strings.Contains(text, `"exclude_modules": ".*(vision_tower|`) != want {
			t.Errorf("%s: %s", name, text)
		}
	}
}
