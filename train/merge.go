package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/outdir"
)

// MergeLoRA adds the adapter that the zero [ModelChoice] picks to its base model, and writes the result to
// output_dir/merged, which it returns. The base model's weights are taken as they are stored, even for QLoRA. Only a few
// rows are in memory at a time, and no data set is read.
func MergeLoRA(ctx context.Context, cfg *Config, options Options) (dir string, err error) {
	s, err := ModelChoice{}.find(cfg, options)
	if err != nil {
		return "", err
	}
	if !assemble.IsAdapter(s.Dir) {
		return "", fmt.Errorf("%s holds a whole model and no adapter, so there is nothing to merge", s.Dir)
	}
	m, err := s.open(ctx, assemble.SpecOf(s.config), false)
	if err != nil {
		return "", err
	}
	w, err := s.openWeights(ctx, m)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	out := outdir.New(s.at, s.config)
	release, err := out.ClaimMerged()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, release()) }()
	merged := w.MergedOutput()
	if err := out.CheckRoom(merged.Bytes(), 0); err != nil {
		return "", err
	}
	return out.SaveMerged(ctx, merged, s.Record)
}
