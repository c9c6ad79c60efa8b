package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/peft"
)

// ModelChoice picks one of the models that a config leads to. The zero value is the result of its run: the model or adapter
// in output_dir or, as for MergeLoRA, the adapter of lora_model_dir if that is set.
type ModelChoice struct {
	// Base picks base_model as training starts from it: with any new tokens, and with no adapter.
	Base bool
	// Checkpoint is a folder to use instead of output_dir: a checkpoint, an adapter or a whole model.
	Checkpoint string
}

// A chosenModel is a job with a model and a vocabulary, but neither data nor a program. Its config is a copy of the
// user's that describes the chosen model: a fine-tuned one is its base_model, and an adapter its lora_model_dir.
type chosenModel struct {
	*job
	dir string // what training wrote; empty for the base model
}

// chooseModel reads all of the chosen model but its weights. It never falls back on the base model.
func chooseModel(ctx context.Context, cfg *Config, options Options, choice ModelChoice) (chosenModel, error) {
	j, err := jobToUse(cfg, options)
	if err != nil {
		return chosenModel{}, err
	}
	return j.choose(ctx, choice)
}

// jobToUse returns a job of one rank, whose config is its own to change.
func jobToUse(cfg *Config, options Options) (j *job, err error) {
	c := *cfg.settings
	c.Reproducible = false // that is about training
	j = &job{config: &c, site: alone(1)}
	j.options, err = options.settle(j.site)
	return j, err
}

func (j *job) choose(ctx context.Context, choice ModelChoice) (m chosenModel, err error) {
	c := j.config
	m.job = j
	if choice.Base && choice.Checkpoint != "" {
		return m, errors.New("both the base model and a checkpoint are asked for; choose one")
	}
	if !choice.Base {
		m.dir, err = m.findTuned(choice.Checkpoint)
		if err != nil {
			return m, err
		}
		if err := useTuned(c, m.dir); err != nil {
			return m, err
		}
	}
	if err := m.locate(ctx); err != nil {
		return m, err
	}
	if err := m.describe(); err != nil {
		return m, err
	}
	if choice.Base { // only now, since an adapter may have more tokens than the config lists
		c.Adapter, c.UnfrozenParameters, m.startAdapter = "", nil, nil
	}
	m.model, err = m.loadModel(1)
	return m, err
}

// findTuned returns the folder of the trained model or adapter, which is named unless that is empty.
func (j *job) findTuned(named string) (string, error) {
	c := j.config
	if start := c.LoRA.ModelDir; named == "" && start != "" {
		if !sameFile(start, c.OutputDir) && holds(c.OutputDir, peft.ConfigFile) {
			j.options.Warning(c.Errorf("lora_model_dir", "using %s, not the adapter in %s; "+
				"pass --checkpoint %[2]s to use that one", start, c.OutputDir).Error())
		}
		named = start
	}
	folder := j.folder()
	folder.Dir = cmp.Or(named, c.OutputDir)
	if holdsModel(folder.Dir) {
		if run := folder.Run(); run.Identity != nil && run.Finished == nil {
			j.options.Warning("the latest run in " + folder.Dir + " has not finished, so its model is an earlier run's")
		}
		return folder.Dir, nil
	}
	problem := folder.Dir + " holds no trained model; run shoal train first"
	if steps, _ := folder.Steps(); len(steps) > 0 {
		problem = fmt.Sprintf("%s holds no finished model; resume the run, or pass --checkpoint %s",
			folder.Dir, folder.Path(steps[len(steps)-1]))
	} else if named != "" {
		problem = named + " is not the folder of a model, an adapter or a checkpoint"
	}
	if named != "" {
		return "", errors.New(problem)
	}
	return "", c.Errorf("output_dir", "%s", problem)
}

// useTuned makes c describe the model or adapter in dir.
func useTuned(c *config.Config, dir string) error {
	if holds(dir, peft.ConfigFile) {
		c.LoRA.ModelDir = dir
		if c.Adapter == "" {
			return c.Errorf("adapter", "it is not set, but %s holds an adapter; use the config that trained it", dir)
		}
		return nil
	}
	// The folder has its own tokenizer and config.json, with every change that the run made.
	c.BaseModel, c.Revision, c.TokenizerConfig, c.ModelOverrides, c.ReinitWeights = dir, "", "", nil, false
	c.Tokens, c.SpecialTokens, c.UnfrozenParameters = nil, config.SpecialTokens{}, nil
	c.Adapter, c.LoRA.ModelDir, c.LoadIn4Bit, c.LoadIn8Bit = "", "", false, false
	return nil
}

// openWeights returns the chosen model's weights, in which an adapter is still apart. The caller closes them.
func (m chosenModel) openWeights(ctx context.Context) (firstWeights, error) {
	quiet := *m.job
	quiet.options.Notice = func(string) {} // they speak of training
	weights, err := quiet.openWeights(ctx)
	switch {
	case err != nil || !weights.base.random:
		return weights, err
	case m.dir != "" && m.model.adapter == nil:
		return firstWeights{}, errors.Join(fmt.Errorf("%s has no weights; train again", m.dir), weights.close())
	}
	m.options.Notice("the base model is the random weights that training starts from")
	return weights, nil
}
