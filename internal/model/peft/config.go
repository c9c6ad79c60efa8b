package peft

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/pyjson"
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
		Parameters    []string `json:"target_parameters,omitempty"`
		Excluded      string   `json:"exclude_modules,omitempty"`
		Bias          string   `json:"bias"`
		FanInFanOut   bool     `json:"fan_in_fan_out"`
		InferenceMode bool     `json:"inference_mode"`
		KeepsTies     bool     `json:"ensure_weight_tying,omitzero"`
	}{
		"LORA", taskOf(a.model.Head.Kind), baseModel, revision, a.settings,
		shortNames(a.model, only(a.targets, target.isLayer), a.ModulesToSave),
		shortNames(a.model, only(a.targets, target.isParameter), a.ModulesToSave),
		a.excluded(), "none", a.Transposed(), true, a.savesTiedTable(),
	}
	// So that every version of PEFT finds the same modules, each is listed by a whole name, and a tied one by both.
	file.ModulesToSave = slices.Clone(a.ModulesToSave)
	for _, p := range a.Whole() {
		for _, name := range a.model.Names(p) {
			if !isWhollyInside(name, file.ModulesToSave) {
				file.ModulesToSave = append(file.ModulesToSave, moduleOf(name))
			}
		}
	}
	for _, names := range [][]string{file.Targets, file.Parameters, file.ModulesToSave} {
		for i, name := range names {
			names[i] = a.model.AdapterName(name)
		}
	}
	text, _ := json.Marshal(file, json.FormatNilSliceAsNull(true), jsontext.WithIndent("  ")) // its numbers are finite
	return append(text, '\n')
}

// excluded returns a regex that keeps PEFT from adapting a vision tower, whose layers have the names of the text
// model's. It is empty for a model of text alone.
func (a *Adapter) excluded() string {
	if len(a.model.LeftOut()) == 0 {
		return ""
	}
	return ".*(" + strings.Join(a.model.LeftOut(), "|") + ").*"
}

// savesTiedTable reports whether a module to save is both the embedding and the head.
func (a *Adapter) savesTiedTable() bool {
	input, _ := a.model.Embeddings()
	return a.model.IsTied() && slices.Contains(a.Whole(), input)
}

// storedConfig is what is taken from a ConfigFile. Its tensors tell which layers an adapter has, but not which of
// the experts' parameters.
type storedConfig struct {
	settings
	Task       string   `json:"task_type"`
	KeepsTies  bool     `json:"ensure_weight_tying"`
	Parameters []string `json:"target_parameters"`
}

func parseConfig(text []byte) (storedConfig, error) {
	c := storedConfig{settings: settings{Rank: 8, Alpha: 8}}
	var fields map[string]any
	err := pyjson.Unmarshal(text, &fields)
	if err == nil {
		if err := refuseVariants(fields); err != nil {
			return c, err
		}
		err = pyjson.Unmarshal(text, &c)
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
		return c, fmt.Errorf("%.80s has a value of the wrong kind; restore the file", wrong.JSONPointer[1:])
	}
	switch {
	case err != nil:
		return c, fmt.Errorf("not a JSON object (%w); restore the file", err)
	case c.Rank < 1 || c.Rank > maxRank:
		return c, fmt.Errorf("r is %d, but must be from 1 to %d", c.Rank, maxRank)
	case len(c.Ranks) > maxPatterns || len(c.Alphas) > maxPatterns:
		return c, fmt.Errorf("rank_pattern or alpha_pattern has more than the limit of %d entries", maxPatterns)
	case slices.ContainsFunc(c.Ranks, func(p pattern[int]) bool { return p.value < 1 || p.value > maxRank }):
		return c, fmt.Errorf("each rank in rank_pattern must be from 1 to %d", maxRank)
	case c.Dropout < 0 || c.Dropout >= 1:
		return c, fmt.Errorf("lora_dropout is %v, but must be 0 or more and below 1", c.Dropout)
	}
	return c, nil
}
