package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/outdir"
)

// ModelChoice picks one of the models that a config leads to. The zero value is the result of its run: the model or adapter
// in output_dir or, as for MergeLoRA, the adapter of lora_model_dir if that is set.
type ModelChoice struct {
	// Base picks base_model as training starts from it: with any new tokens, and with no adapter.
	Base bool
	// Checkpoint is a folder to use instead of output_dir: a checkpoint, an adapter or a whole model.
	Checkpoint string
}

// open reads all of the chosen model but its weights. spec is the model that the config trains.
func (choice ModelChoice) open(
	ctx context.Context, at site.Site, c *config.Config, spec assemble.Spec,
) (*assemble.Model, error) {
	if choice.Base && choice.Checkpoint != "" {
		return nil, errors.New("both the base model and a checkpoint are asked for; choose one")
	}
	if choice.Base {
		return assemble.Open(ctx, at, spec.Base())
	}
	dir, err := outdir.New(at, c).FindTrained(choice.Checkpoint)
	if err != nil {
		return nil, err
	}
	trained, err := spec.Trained(dir)
	if err != nil {
		return nil, err
	}
	return assemble.Open(ctx, at, trained)
}

// openWeights returns the weights of the chosen model m, in which an adapter is still apart. The caller closes them.
func (choice ModelChoice) openWeights(ctx context.Context, at site.Site, m *assemble.Model) (*weights.Initial, error) {
	quiet := at
	quiet.Notice = func(string) {} // they speak of training
	w, err := weights.Open(ctx, quiet, m)
	switch {
	case err != nil || !w.Random():
		return w, err
	case !choice.Base && m.Adapter == nil:
		return nil, errors.Join(fmt.Errorf("%s has no weights; train again", m.Spec.BaseModel), w.Close())
	}
	at.Notice("the base model is the random weights that training starts from")
	return w, nil
}
