package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/plan"
)

// A forwardRun runs the models of a subject forward, on one rank.
type forwardRun struct {
	subject
	device plan.Device
}

func newForwardRun(cfg *Config, options Options, choice ModelChoice) (r forwardRun, err error) {
	if options.Ranks > 1 {
		return r, fmt.Errorf("%d ranks are asked for, but a model is evaluated and generates on one rank, "+
			"which uses every core", options.Ranks)
	}
	r.subject, err = choice.find(cfg, options)
	if err != nil {
		return r, err
	}
	r.device, err = plan.OpenDevice(r.at, r.config, options.Target)
	if err != nil {
		return r, err
	}
	r.config, err = r.device.Suit(r.at, r.config)
	return r, err
}

// open reads all of the base model, or of the trained one, but its weights.
func (r forwardRun) open(ctx context.Context, base bool) (*assemble.Model, error) {
	spec := r.device.Spec(r.config, config.Spread{})
	spec.Masters = false // training rounds them as it reads them, so nothing changes but their size
	return r.subject.open(ctx, spec, base)
}

// start compiles the graphs of a model, and loads its weights. remedy says how the graphs could take less memory. The
// caller closes the runner.
func (r forwardRun) start(ctx context.Context, m *assemble.Model, graphs []*graph.Graph, remedy string) (*engine.Runner, error) {
	program, err := plan.Forward(r.at, r.config, r.device, graphs, remedy)
	if err != nil {
		return nil, err
	}
	w, err := r.openWeights(ctx, m)
	if err != nil {
		return nil, err
	}
	runner, err := program.Start()
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	if err := errors.Join(w.Load(ctx, runner), w.Close()); err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	return runner, nil
}
