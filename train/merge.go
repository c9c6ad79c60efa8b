package train

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/outdir"
)

// mergedDir is the folder within output_dir that gets a merged model.
const mergedDir = "merged"

// MergeLoRA adds an adapter to its base model, and writes the result to output_dir/merged, which it returns. The
// adapter is that of lora_model_dir if cfg sets it, and otherwise the one in output_dir. The base model's weights are
// taken as they are stored, even for QLoRA. Only a few rows are in memory at a time, and no data set is read.
func MergeLoRA(ctx context.Context, cfg *Config, options Options) (dir string, err error) {
	c := cfg.settings
	if c.Adapter == "" {
		return "", c.Errorf("adapter", "it is not set, so there is nothing to merge; use the config that trained one")
	}
	at, err := options.equip(site.Alone(1))
	if err != nil {
		return "", err
	}
	out, spec := outdir.New(at, c), assemble.SpecOf(c)
	spec.LoRA.ModelDir = out.ResultDir("merging", "--lora-model-dir")
	m, err := assemble.Open(ctx, at, spec)
	if err != nil {
		return "", err
	}
	out.Dir = filepath.Join(out.Dir, mergedDir)
	release, err := out.Claim(m)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, release()) }()
	out.WarnOfReplacing()
	w, err := weights.Open(ctx, at, m)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	merged := w.MergedOutput()
	if err := out.CheckRoom(merged.Bytes(), 0); err != nil {
		return "", err
	}
	return out.Dir, merged.Save(ctx, out.Dir, nil)
}
