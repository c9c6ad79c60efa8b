package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/plan"
)

// A forwardRun runs models forward, on one rank.
type forwardRun struct {
	at     site.Site
	device plan.Device
	config *config.Config
}

func newForwardRun(cfg *Config, options Options) (r forwardRun, err error) {
	if options.Ranks > 1 {
		return r, fmt.Errorf("%d ranks are asked for, but a model is evaluated and generates on one rank, "+
			"which uses every core", options.Ranks)
	}
	r.at, err = options.equip(site.Alone(1))
	if err != nil {
		return r, err
	}
	r.device, err = plan.OpenDevice(r.at, cfg.settings, options.Target)
	if err != nil {
		return r, err
	}
	r.config, err = r.device.Suit(r.at, cfg.settings)
	return r, err
}

func (r forwardRun) open(ctx context.Context, choice ModelChoice) (*assemble.Model, error) {
	spec := r.device.Spec(r.config, 1)
	spec.Masters = false // training rounds them as it reads them, so nothing changes but their size
	return choice.open(ctx, r.at, r.config, spec)
}

// start compiles the graphs of the chosen model m, and loads its weights. remedy says how the graphs could take less
// memory. The caller closes the runner.
func (r forwardRun) start(
	ctx context.Context, choice ModelChoice, m *assemble.Model, graphs []*graph.Graph, remedy string,
) (*engine.Runner, error) {
	program, err := plan.Forward(r.at, r.config, r.device, graphs, remedy)
	if err != nil {
		return nil, err
	}
	w, err := choice.openWeights(ctx, r.at, m)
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
