package train

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// OpenGenerator is NewGenerator for what a name leads to: the folder of a model, an adapter or a checkpoint, a model on
// the Hugging Face Hub, or a config's file. A model that shoal trained is prompted as its folder has on record, and any
// other with its own chat template and stop tokens. Overrides, which may be nil, are as in [LoadConfig].
func OpenGenerator(
	ctx context.Context, name string, overrides map[string]string, options Options, which GeneratorOptions,
) (*Generator, error) {
	cfg, untrained, err := configFor(name, overrides, which.Model.Checkpoint)
	if err != nil {
		return nil, err
	}
	which.Model.Base = which.Model.Base || untrained
	return NewGenerator(ctx, cfg, options, which)
}

// configFor returns the config that a name stands for, and whether the model is that config's base.
func configFor(name string, overrides map[string]string, chosen string) (cfg *Config, untrained bool, err error) {
	info, statErr := os.Stat(name)
	isFolder := statErr == nil && info.IsDir()
	if !isFolder && (statErr == nil || slices.Contains([]string{".yml", ".yaml", ".json"}, strings.ToLower(filepath.Ext(name)))) {
		cfg, err = LoadConfig(name, overrides)
		return cfg, false, err
	}
	dir, settings := name, map[string]string{"output_dir": name}
	if chosen != "" {
		dir = chosen
	}
	record, err := provenance.Read(dir)
	switch {
	case err != nil || record.IsWhole():
	case assemble.IsAdapter(dir):
		err = describeAdapter(dir, settings, overrides)
	case chosen != "" || checkpoint.Is(dir) || isFolder && !assemble.IsModel(dir): // The search for a result reports any fault.
		settings["base_model"] = dir
	default:
		settings["base_model"], untrained = name, true
	}
	if err != nil {
		return nil, false, err
	}
	cfg, err = newConfig(config.ForModel(name, settings, overrides))
	return cfg, untrained, err
}

// describeAdapter adds the settings of an adapter that has no record.
func describeAdapter(dir string, settings, overrides map[string]string) error {
	base, err := peft.BaseOf(dir)
	if err != nil {
		return err
	}
	settings["adapter"] = string(config.LoRA)
	if durable.Exists(dir, "tokenizer.json") { // which has any new tokens, and the template
		settings["tokenizer_config"] = dir
	}
	switch {
	case overrides["base_model"] != "" || overrides["base-model"] != "":
	case base.Model == "":
		return fmt.Errorf("%s does not name its base model; give that with --base-model", filepath.Join(dir, peft.ConfigFile))
	case base.Revision != "":
		settings["base_model"], settings["revision_of_model"] = base.Model, base.Revision
	default:
		settings["base_model"] = base.Model
	}
	return nil
}
