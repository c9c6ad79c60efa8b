package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// DataRole is the role of the files and folders of data sets.
const DataRole = "a data set"

// An Input is a local file or folder that a config leads to.
type Input struct {
	Role string // such as "base_model"
	Path string
}

// Inputs returns those that exist, with each glob replaced by what it matches.
func (c *Config) Inputs() (inputs []Input) {
	add := func(role string, paths ...string) {
		for _, path := range paths {
			for _, match := range matches(path) {
				inputs = append(inputs, Input{role, match})
			}
		}
	}
	add("the config", c.file)
	add("base_model", c.BaseModel)
	add("kd_teacher_model", c.Objective.Distillation.Teacher)
	add("tokenizer_config", c.TokenizerConfig)
	add("lora_model_dir", c.LoRA.ModelDir)
	add("chat_template_jinja", c.chat.Jinja)
	for _, f := range slices.Concat(c.Rewards(), c.Answering.rewards) {
		if f.Kind == ModelReward {
			add("a reward model", f.Source, f.Tokenizer)
		}
	}
	for _, g := range c.given {
		if g.key == deepSpeedKey {
			add("the DeepSpeed config", g.value.text)
		}
	}
	for _, ds := range slices.Concat(c.Datasets, c.TestDatasets) {
		add("chat_template_jinja", ds.Chat.Jinja)
		if len(ds.DataFiles) == 0 {
			add(DataRole, ds.Path)
		}
		for _, file := range ds.DataFiles {
			add(DataRole, file, filepath.Join(ds.Path, file))
		}
	}
	return inputs
}

// matches returns path if it exists, or else what it matches as a glob. For one with **, that is the folder it searches.
func matches(path string) []string {
	if _, err := os.Stat(path); err == nil {
		return []string{path}
	}
	if start, _, deep := strings.Cut(path, "**"); deep {
		path = filepath.Dir(start)
	}
	found, _ := filepath.Glob(path) // text that is no glob matches nothing
	return found
}
