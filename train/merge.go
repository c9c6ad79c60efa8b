package train

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/nn"
)

// mergedDir is the folder within output_dir that gets a merged model.
const mergedDir = "merged"

// MergeLoRA adds an adapter to its base model, and writes the result to output_dir/merged, which it returns. The
// adapter is that of lora_model_dir if cfg sets it, and otherwise the one in output_dir. The base model's weights are
// taken as they are stored, even for QLoRA. Only a few rows are in memory at a time, and no data set is read.
func MergeLoRA(ctx context.Context, cfg *Config, options Options) (dir string, err error) {
	j, err := prepareMerge(ctx, cfg, options)
	if err != nil {
		return "", err
	}
	lock, err := j.claimOutputDir()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, release(lock)) }()
	j.warnOfReplacing()
	weights, err := j.openWeights(ctx)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, weights.close()) }()

	dtype, reader := j.savedType(weights), rowReader{source: j.model.adapter.Merged(weights)}
	j.model.adapter = nil // what is saved from here on is a whole model
	if err := j.checkRoom(dtype); err != nil {
		return "", err
	}
	return j.config.OutputDir, j.save(dtype, func(p *nn.Param, rows graph.Range) ([]byte, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return reader.untrained(p, rows)
	})
}

// prepareMerge returns a job that has a model, but neither data nor a program.
func prepareMerge(ctx context.Context, cfg *Config, options Options) (_ *job, err error) {
	c := *cfg.settings
	if c.Adapter == "" {
		return nil, c.Errorf("adapter", "it is not set, so there is nothing to merge; use the config that trained one")
	}
	j := &job{config: &c, site: alone(1)}
	j.options, err = options.settle(j.site)
	if err != nil {
		return nil, err
	}
	if start := c.LoRA.ModelDir; start != "" && !sameFile(start, c.OutputDir) && holds(c.OutputDir, peft.ConfigFile) {
		j.options.Warning(c.Errorf("lora_model_dir", "merging %s, not the adapter in %s; "+
			"pass --lora-model-dir %[2]s to merge that one", start, c.OutputDir).Error())
	}
	c.LoRA.ModelDir, c.OutputDir = cmp.Or(c.LoRA.ModelDir, c.OutputDir), filepath.Join(c.OutputDir, mergedDir)
	if err := j.locate(ctx); err != nil {
		return nil, err
	}
	if err := j.describe(); err != nil {
		return nil, err
	}
	j.model, err = j.loadModel(1)
	return j, err
}
