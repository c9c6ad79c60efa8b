package train

import (
	"cmp"
	"context"
	"errors"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// run loads, trains and saves on one rank.
func (p *process) run(ctx context.Context, rank *comm.Rank) (end ending, err error) {
	if rank.ID() == 0 {
		p.out.Announce(p.start, p.plan.Steps.Total)
	}
	if done := p.start.Finished; done != nil {
		if rank.ID() == 0 {
			end.summary = p.summary(*done)
		}
		return end, nil
	}
	w, err := p.newWorker(ctx, rank)
	if err != nil {
		return end, err
	}
	defer func() { err = errors.Join(err, w.runner.Close()) }()
	if rank.ID() == 0 {
		return p.lead(ctx, w)
	}
	if _, err := w.trainProfiled(ctx); err != nil || !w.finished() {
		return ending{stopped: errors.Join(ErrStopped, ErrReportedElsewhere)}, err
	}
	return end, w.initial.Output().Send(w.runner)
}

// newWorker returns a rank's worker once every rank has loaded its weights. The caller closes its runner.
func (p *process) newWorker(ctx context.Context, rank *comm.Rank) (*worker, error) {
	runner, err := p.plan.Program.StartOn((*engine.Rank)(rank))
	if err != nil {
		return nil, err
	}
	w := &worker{
		plan: p.plan, options: p.options, out: p.out, initial: p.weights[0], start: p.start, made: p.made,
		rank: rank, runner: runner,
	}
	if rank.ID() != 0 {
		w.options.Callbacks = Callbacks{}
	}
	dataRank, _ := p.plan.Mesh.Batch(rank.ID())
	w.steps = step.Runner{Graphs: p.plan.Graphs, Engine: runner, Rank: rank, DataRank: dataRank, Reference: &p.reference}
	w.openRows(dataRank)
	if err := p.load(ctx, w); err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	return w, nil
}

func (p *process) load(ctx context.Context, w *worker) error {
	wanted, cancel := p.options.Control.untilStopped(ctx)
	defer cancel()
	var err error
	for _, initial := range p.weights {
		if err == nil {
			err = initial.Load(wanted, w.runner)
		}
	}
	// A rank that failed to load waits too, or it might close the files under the others.
	if err := cmp.Or(err, w.rank.Barrier()); err != nil {
		return err
	}
	if err := w.steps.TakeSnapshot(ctx); err != nil {
		return err
	}
	if err := w.scoreReference(ctx); err != nil || p.start.From == nil {
		return err
	}
	return cmp.Or(w.restore(wanted, p.start.From), w.rank.Barrier())
}

// lead is the run of rank 0, which keeps the logs and writes the model.
func (p *process) lead(ctx context.Context, w *worker) (end ending, err error) {
	if err := p.out.TakeOver(p.start); err != nil {
		return end, err
	}
	p.made.Remark(p.plan, p.start.From)
	tell(p.options.Start, forecast(p.plan, p.footprint))
	w.log, err = record.New(p.plan, p.plan.Memory(p.footprint), p.start.From)
	if err != nil {
		return end, err
	}
	w.log.OnStep = func(m record.Metrics) { tell(p.options.Step, Metrics(m)) }
	w.log.OnLine = func(m record.Metrics) {
		tell(p.options.Log, Metrics(m))
		w.showCompletions()
	}

	table, err := w.trainProfiled(ctx)
	progress := w.log.Complete(w.progress)
	logErr := w.log.Close(progress.Runtime, err == nil && w.finished())
	end.summary = p.summary(progress)
	end.summary.Profile = table
	if err != nil || !w.finished() {
		end.stopped = w.errStopped()
		return end, cmp.Or(err, logErr, p.out.CloseLogs())
	}
	// A trained model is saved even if its logs failed, or the context is cancelled this late.
	err = p.out.SaveModel(context.WithoutCancel(ctx), w.initial.Output(), p.made, w.runner)
	if err := cmp.Or(err, logErr); err != nil {
		return end, err
	}
	if err := p.out.SetRun(checkpoint.Run{Identity: p.start.Identity, Finished: &progress}); err != nil {
		return end, err
	}
	return end, p.out.CloseLogs()
}

func (p *process) summary(done checkpoint.Progress) Summary {
	return Summary{
		Steps: done.Whole.Steps, SkippedSteps: done.Whole.Skipped, Tokens: done.Whole.Tokens,
		Loss: record.MeanLoss(done.Whole), Runtime: record.Runtime(done), OutputDir: p.out.Dir,
	}
}
