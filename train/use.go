package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
)

// chooseModelToRun is chooseModel for a model that will only run forward, on one rank.
func chooseModelToRun(ctx context.Context, cfg *Config, options Options, choice ModelChoice) (chosenModel, error) {
	if options.Ranks > 1 {
		return chosenModel{}, fmt.Errorf("%d ranks are asked for, but a model is evaluated and generates on one; "+
			"it uses every core", options.Ranks)
	}
	j, err := jobToUse(cfg, options)
	if err != nil {
		return chosenModel{}, err
	}
	if err := j.openDevice(); err != nil {
		return chosenModel{}, err
	}
	m, err := j.choose(ctx, choice)
	if err == nil {
		m.model.Params.DropMasters() // training rounds them as it reads them, so nothing changes but their size
	}
	return m, err
}

// start compiles the graphs and loads the weights. remedy says how else to save memory. The caller closes the runner.
func (m chosenModel) start(ctx context.Context, graphs []*graph.Graph, remedy string) (_ *engine.Runner, err error) {
	options := engine.Options{Device: m.device.Device, Threads: m.options.Threads, Unfused: !m.config.Compile}
	program, err := m.options.compile(options, graphs...)
	if err != nil {
		return nil, fmt.Errorf("compiling %s: %w", m.config.BaseModel, err)
	}
	if err := m.checkProgramFits(program, remedy); err != nil {
		return nil, err
	}
	weights, err := m.openWeights(ctx)
	if err != nil {
		return nil, err
	}
	runner, err := program.Start()
	if err != nil {
		return nil, errors.Join(err, weights.close())
	}
	if err := errors.Join(m.loadInto(ctx, runner, weights), weights.close()); err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	return runner, nil
}

func (m chosenModel) checkProgramFits(program *engine.Program, remedy string) error {
	planned := program.Memory()
	need := planned.Variables + planned.Workspace
	room, known := host.AvailableMemory()
	if m.device.memory > 0 {
		room, known = host.Memory{Bytes: m.device.memory, Limit: deviceLimit}, true
	}
	if most := m.options.MaxMemory; most > 0 && (!known || most < room.Bytes) {
		room, known = host.Memory{Bytes: most, Limit: capLimit}, true
	}
	if !known || need <= room.Bytes {
		return nil
	}
	if !m.config.BF16 && m.device.hasBFloat16 {
		remedy += ", or set bf16: true"
	}
	if crowding := m.device.Crowding(); crowding != "" {
		remedy += "\n" + crowding
	}
	return memoryRefusal{m.config.Errorf("", "the model needs %s of memory, but %s leaves it %s; %s",
		units.Bytes(need), room.Limit, units.Bytes(room.Bytes), remedy)}
}
