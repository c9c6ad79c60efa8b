package config

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

// stockFolder is where axolotl's examples expect the DeepSpeed configs that come with it.
const stockFolder = "deepspeed_configs"

// A stockConfig holds all that matters here of one of those configs.
type stockConfig struct {
	Name    string
	stage   int
	bf16    bool
	offload []string // the X of each offload_X block that names the CPU
}

var stockConfigs = []stockConfig{
	{"zero1.json", 1, false, nil},
	{"zero1_torch_compile.json", 1, false, nil},
	{"zero2.json", 2, false, []string{"optimizer"}},
	{"zero2_torch_compile.json", 2, false, []string{"optimizer"}},
	{"zero3.json", 3, false, nil},
	{"zero3_bf16.json", 3, true, nil},
	{"zero3_bf16_cpuoffload_all.json", 3, true, []string{"optimizer", "param"}},
	{"zero3_bf16_cpuoffload_params.json", 3, true, []string{"param"}},
}

// findStock returns the config that stands in for file, which does not exist.
func findStock(file string) (stockConfig, error) {
	advice := "; paths are relative to the current folder"
	if filepath.Base(filepath.Dir(file)) == stockFolder {
		name := filepath.Base(file)
		var names []string
		for _, c := range stockConfigs {
			if c.Name == name {
				return c, nil
			}
			names = append(names, c.Name)
		}
		if hint := suggest.Hint(name, names); hint != "" {
			advice = hint
		}
	}
	return stockConfig{}, fmt.Errorf("%q does not exist%s", file, advice)
}

func (s stockConfig) json() string {
	zero := []string{fmt.Sprintf(`"stage": %d`, s.stage)}
	if s.stage == 3 {
		zero = append(zero, `"param_persistence_threshold": "auto"`)
	}
	for _, what := range s.offload {
		zero = append(zero, fmt.Sprintf(`"offload_%s": {"device": "cpu"}`, what))
	}
	bf16 := `"auto"`
	if s.bf16 {
		bf16 = "true"
	}
	return fmt.Sprintf(`{"zero_optimization": {%s}, "bf16": {"enabled": %s}}`, strings.Join(zero, ", "), bf16)
}

func (s stockConfig) String() string {
	settings := []string{fmt.Sprintf("ZeRO stage %d", s.stage)}
	if s.bf16 {
		settings = append(settings, "bf16")
	}
	for _, what := range s.offload {
		settings = append(settings, "offload_"+what)
	}
	return strings.Join(settings, ", ")
}
