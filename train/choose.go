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

// ModelChoice picks one of the models that a config leads to. The zero value is the result of its run: the model or
// adapter in output_dir. If lora_model_dir is set and that run did not go on from it, it is the adapter there.
//
// The base model, the adapter's settings, the template and the training rows are those that the chosen folder has on
// record, whatever the config's file says by now. Only an override of [LoadConfig] comes before the record.
type ModelChoice struct {
	// Base picks base_model as training starts from it: with any new tokens, and with no adapter.
	Base bool
	// Checkpoint is a folder to use instead of output_dir: a checkpoint, an adapter or a whole model.
	Checkpoint string
}

// A subject is what a verb that follows training works on.
type subject struct {
	outdir.Result
	at     site.Site
	config *config.Config // as the result's record has it
}

func (choice ModelChoice) find(cfg *Config, options Options) (s subject, err error) {
	if choice.Base && choice.Checkpoint != "" {
		return s, errors.New("both the base model and a checkpoint are asked for; choose one")
	}
	s.at, err = options.equip(site.Alone(1))
	if err != nil {
		return s, err
	}
	if out := outdir.New(s.at, cfg.settings); choice.Base {
		s.Result, err = out.FindBase()
	} else {
		s.Result, err = out.FindResult(choice.Checkpoint)
	}
	if err != nil {
		return s, err
	}
	s.config, err = s.Record.Config(s.at, cfg.settings)
	return s, err
}

// open reads all of the base model, or of the trained one, but its weights. spec is the model that the config trains.
func (s subject) open(ctx context.Context, spec assemble.Spec, base bool) (m *assemble.Model, err error) {
	if assemble.IsAdapter(s.Dir) && spec.Adapted {
		spec.LoRA.ModelDir = s.Dir // which has a say in the shape of its base too
	}
	if base {
		spec = spec.Base()
	} else {
		spec, err = spec.Trained(s.Dir)
	}
	if err != nil {
		return nil, err
	}
	return assemble.Open(ctx, s.at, spec)
}

// openWeights returns a model's weights, in which an adapter is still apart. The caller closes them.
func (s subject) openWeights(ctx context.Context, m *assemble.Model) (*weights.Initial, error) {
	quiet := s.at
	quiet.Notice = func(string) {} // they speak of training
	w, err := weights.Open(ctx, quiet, m)
	if err != nil {
		return nil, err
	}
	if err := s.checkWeights(ctx, m, w); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (s subject) checkWeights(ctx context.Context, m *assemble.Model, w *weights.Initial) error {
	whole := m.Spec.BaseModel == s.Dir
	switch {
	case whole && w.Random():
		return fmt.Errorf("%s has no weights; train again", s.Dir)
	case whole && m.HasNewHead():
		return fmt.Errorf("%s holds a language model and no classifier; use the config that trained it", s.Dir)
	case whole:
		return nil
	case w.Random():
		s.at.Notice("the base model is the random weights that training starts from")
	}
	return s.Record.CheckBase(ctx, s.config, m, w)
}
