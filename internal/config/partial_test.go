package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestAdapterKeys(t *testing.T) {
	c := mustParse(t, minimal+`adapter: qlora
lora_r: 16
lora_target_modules: all-linear
peft_layers_to_transform: 3
lora_modules_to_save: [lm_head]
optimizer: paged_adamw_8bit
`, nil)
	want := LoRAOptions{
		Rank: 16, Alpha: 8, Targets: Targets{AllLinear: true}, TargetLinear: true, Layers: []int{3},
		ModulesToSave: []string{"lm_head"},
	}
	if !reflect.DeepEqual(c.LoRA, want) || !c.LoadIn4Bit || c.Optimizer != AdamW8Bit {
		t.Errorf("got %+v, 4 bits %v and %s", c.LoRA, c.LoadIn4Bit, c.Optimizer)
	}
}

func TestAdapterKeysAreIdleWithoutAnAdapter(t *testing.T) {
	c := mustParse(t, minimal+"lora_r: 16\n", nil)
	if !slices.Equal(c.Notices, []string{"c.yml: ignoring settings that have no effect on this run: lora_r"}) {
		t.Errorf("got %q", c.Notices)
	}
}

func TestListItemsKeepTheirLinesAndTokensTheirSpaces(t *testing.T) {
	c := mustParse(t, minimal+"unfrozen_parameters:\n  - a\n  - ^b$[3:]\ntokens: [\" x\"]\n", nil)
	if !slices.Equal(c.UnfrozenParameters, []string{"a", "^b$[3:]"}) || !slices.Equal(c.Tokens, []string{" x"}) {
		t.Errorf("got %q and %q", c.UnfrozenParameters, c.Tokens)
	}
	if got := c.Errorf("unfrozen_parameters[1]", "bad").Error(); !strings.HasPrefix(got, "c.yml:6: ") {
		t.Errorf("got %q", got)
	}
}
