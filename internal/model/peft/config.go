package peft

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Limits on a stored adapter, far above those in use.
const (
	maxConfigBytes = 4 << 20
	maxRank        = 1 << 14
)

// Config returns ConfigFile, for a base model at a revision that may be empty.
func (a *Adapter) Config(baseModel, revision string) []byte {
	file := struct {
		Type      string `json:"peft_type"`
		Task      string `json:"task_type"`
		BaseModel string `json:"base_model_name_or_path"`
		Revision  string `json:"revision,omitempty"`
		settings
		Targets       []string `json:"target_modules"`
		Bias          string   `json:"bias"`
		FanInFanOut   bool     `json:"fan_in_fan_out"`
		InferenceMode bool     `json:"inference_mode"`
	}{
		"LORA", "CAUSAL_LM", baseModel, revision, a.settings,
		targetsFor(a.model, a.layers, a.ModulesToSave), "none", a.Transposed(), true,
	}
	// PEFT copies a module to save, which unties it, so a tied one must be listed under both its names.
	file.ModulesToSave = slices.Clone(a.ModulesToSave)
	for _, p := range a.Whole() {
		for _, name := range a.model.Names(p) {
			if !isInside(name, file.ModulesToSave) {
				file.ModulesToSave = append(file.ModulesToSave, moduleOf(name))
			}
		}
	}
	text, _ := json.Marshal(file, json.FormatNilSliceAsNull(true), jsontext.WithIndent("  ")) // its numbers are finite
	return append(text, '\n')
}

// storedConfig is what is taken from a ConfigFile. Its tensors tell which layers an adapter has.
type storedConfig struct {
	settings
	KeepsTies bool `json:"ensure_weight_tying"`
}

func parseConfig(text []byte) (storedConfig, error) {
	c := storedConfig{settings: settings{Rank: 8, Alpha: 8}}
	var fields map[string]any
	asPython := jsontext.AllowDuplicateNames(true)
	err := json.Unmarshal(text, &fields, asPython)
	if err == nil {
		if err := refuseVariants(fields); err != nil {
			return c, err
		}
		err = json.Unmarshal(text, &c, asPython)
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
		return c, fmt.Errorf("%.80s has a value of the wrong kind; restore the file", wrong.JSONPointer[1:])
	}
	switch {
	case err != nil:
		return c, fmt.Errorf("not a JSON object (%w); restore the file", err)
	case c.Rank < 1 || c.Rank > maxRank:
		return c, fmt.Errorf("r is %d, but must be from 1 to %d", c.Rank, maxRank)
	case c.Dropout < 0 || c.Dropout >= 1:
		return c, fmt.Errorf("lora_dropout is %v, but must be 0 or more and below 1", c.Dropout)
	}
	return c, nil
}

// refuseVariants returns an error if the config asks for more than plain or rank-stabilised LoRA.
func refuseVariants(fields map[string]any) error {
	if fields["peft_type"] == nil {
		return errors.New("peft_type is missing; restore the file")
	}
	// The values, beside those that switch a field off, that change nothing.
	harmless := map[string][]any{
		"peft_type": {"LORA"}, "task_type": {"CAUSAL_LM"}, "bias": {"none"}, "use_rslora": {true},
		"init_lora_weights": {true, "gaussian", "eva", "orthogonal"}, // the others rewrite the base model
		"rank_pattern":      nil, "alpha_pattern": nil, "lora_bias": nil, "layer_replication": nil,
		"trainable_token_indices": nil, "target_parameters": nil, "alora_invocation_tokens": nil, "arrow_config": nil,
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		values, matters := harmless[name]
		value := fields[name]
		if (matters || strings.HasPrefix(name, "use_")) && !isOff(value) && !slices.Contains(values, value) {
			shown, _ := json.Marshal(value, json.Deterministic(true)) // it was decoded from JSON
			return fmt.Errorf("this version does not support %.40q: %.60s; use a plain LoRA, or merge this one with PEFT",
				name, shown)
		}
	}
	return nil
}

func isOff(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	}
	return value == nil || value == false
}
