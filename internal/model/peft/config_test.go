package peft

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

// Package train tests whole adapters against PEFT's.

func TestBadConfigs(t *testing.T) {
	for text, want := range map[string]string{
		`[`:                                    "not a JSON object",
		`null`:                                 "peft_type is missing",
		`{"peft_type": "IA3"}`:                 `does not support "peft_type": "IA3"`,
		`{"peft_type": "LORA", "r": 0}`:        "r is 0",
		`{"peft_type": "LORA", "r": "8"}`:      "r has a value of the wrong kind",
		`{"peft_type": "LORA", "bias": "all"}`: `does not support "bias"`,
		`{"peft_type": "LORA", "lora_dropout": 1}`:            "lora_dropout is 1",
		`{"peft_type": "LORA", "rank_pattern": {"a": 2}}`:     `does not support "rank_pattern"`,
		`{"peft_type": "LORA", "init_lora_weights": "pissa"}`: `"pissa"`,
	} {
		if _, err := parseConfig([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(`{"peft_type": "LORA", "r": 4, "use_rslora": true, "rank_pattern": {}, "modules_to_save": ["a"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseConfig([]byte(text)); err == nil && (math.IsNaN(c.scale()) || math.IsInf(c.scale(), 0)) {
			t.Fatalf("accepted %+v", c)
		}
	})
}
