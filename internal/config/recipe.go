package config

import (
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/host"
)

// A Recipe holds the settings of a run that decide which model it trains, and on which rows. It is saved with the result,
// so it has no credentials.
type Recipe struct {
	// Keys has the value of each such key that was set, as a flag would spell it.
	Keys map[string]string `json:"keys"`
	// Masked lists the keys from whose values something like a credential was removed.
	Masked []string `json:"masked,omitempty"`
	// Paths says where each local path in Keys led.
	Paths map[string]string `json:"paths,omitempty"`
	// Template is the text of the chat template that the model was saved with.
	Template string `json:"template,omitempty"`
}

// recipeKeys returns the keys that belong in a recipe.
func (d *decoder) recipeKeys() table {
	keys := slices.Concat(d.modelKeys(), d.partialKeys(), d.adapterKeys(), d.loraKeys(), d.objectiveKeys(),
		d.dataKeys(), d.chatKeys())
	steps, _ := d.batchKeys().find("max_steps") // which decides how much of a pretraining_dataset is read
	return slices.DeleteFunc(append(keys, steps), func(k Key) bool {
		return k.Class != Honoured || k.Name == "lora_model_dir" || slices.Contains(laterKeys, k.Name)
	})
}

// laterKeys are those that a later verb takes from the config of the day, beside the device and the precision.
var laterKeys = []string{
	"output_dir", "overwrite_output_dir", testsKey, "dataset_prepared_path", "eval_sample_packing",
	"eval_generate", "eval_generate_rows", "eval_max_new_tokens", evalRewardsKey, "sampling_batch_size", "reward_timeout",
}

// Recipe returns the recipe of a run that trains with that chat template.
func (c *Config) Recipe(template string) Recipe {
	r := Recipe{Keys: map[string]string{}, Paths: map[string]string{}, Template: template}
	keys := new(decoder).recipeKeys()
	for _, g := range c.given {
		if k, kept := keys.find(g.key); kept {
			r.Keys[g.key] = g.value.spell(k.inner, true)
			if r.Keys[g.key] != g.value.spell(k.inner, false) {
				r.Masked = append(r.Masked, g.key)
			}
		}
	}
	for _, p := range c.paths() {
		if path := *p.value; len(matches(path)) > 0 && path == Redact(path) {
			r.Paths[path] = host.RealPlace(path)
		}
	}
	return r
}

// Locate returns where a path of the recipe leads now. If it leads nowhere, that is where the file should have been, in
// a spelling that cannot be taken for a Hub id. Anything that was not a local path is returned as it is.
func (r Recipe) Locate(given string) (path string, exists bool) {
	saved, local := r.Paths[given]
	if !local {
		return given, true
	}
	candidates := []string{saved, given}
	if filepath.IsAbs(given) {
		slices.Reverse(candidates)
	}
	for _, path := range candidates {
		if len(matches(path)) > 0 {
			return path, true
		}
	}
	return candidates[0], false
}

// A pathField is a field of a Config that may hold a local path.
type pathField struct {
	key   string // at the top level
	name  string // unlike that of any other field
	value *string
}

func (c *Config) paths() []pathField {
	fields := []pathField{
		{"base_model", "base", &c.BaseModel}, {"tokenizer_config", "tokenizer", &c.TokenizerConfig},
		{"lora_model_dir", "adapter", &c.LoRA.ModelDir}, {"kd_teacher_model", "teacher", &c.Objective.Distillation.Teacher},
	}
	for i := range c.Objective.GRPO.rewards {
		if f := &c.Objective.GRPO.rewards[i]; f.Kind == ModelReward {
			fields = append(fields, pathField{"trl", f.Key, &f.Source}, pathField{"trl", f.Key + ".tokenizer", &f.Tokenizer})
		}
	}
	key := datasetsKey
	if c.Pretraining {
		key = pretrainingKey
	}
	for i := range c.Datasets {
		ds, name := &c.Datasets[i], indexed(key, i)
		fields = append(fields, pathField{key, name, &ds.Path}, pathField{key, name + ".template", &ds.Chat.Jinja})
		for j := range ds.DataFiles {
			fields = append(fields, pathField{key, indexed(name, j), &ds.DataFiles[j]})
		}
	}
	return fields
}
