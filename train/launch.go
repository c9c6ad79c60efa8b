package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// maxRanksInProcess is far more than a machine has use for. The ranks' exchanges grow with its square.
const maxRanksInProcess = 1024

// A process holds what the ranks in one process share. The first of them sets it up while the others wait.
type process struct {
	ready chan struct{} // closed once the fields below are final
	err   error

	job      *job
	forecast Forecast
	lock     io.Closer // on output_dir, if the process leads
	weights  firstWeights
	outset   outset
	saved    tensor.DType
}

// An ending is how a rank's run ended. A stop is no failure of the job: all ranks leave together.
type ending struct {
	summary Summary // only rank 0 has one
	stopped error
}

// launch runs every rank of this process, and returns rank 0's summary if it is among them.
func launch(ctx context.Context, cfg *Config, options Options) (Summary, error) {
	if options.Target != "" {
		return Summary{}, errors.New("a Target can only be planned for; leave it out to train")
	}
	if options.Ranks > maxRanksInProcess {
		return Summary{}, fmt.Errorf("--ranks: one process runs at most %d; start more with mpirun", maxRanksInProcess)
	}
	p := &process{ready: make(chan struct{}), err: errors.New("the run could not be set up")}
	endings := make(chan ending, 1) // a failed job may leave its rank running
	how := comm.Options{Ranks: options.Ranks, Timeout: time.Duration(cfg.settings.DDPTimeout) * time.Second}
	err := comm.Launch(ctx, how, func(ctx context.Context, rank *comm.Rank) (err error) {
		first := rank.ID() == 0 || !rank.InProcess()
		if first {
			defer func() { err = errors.Join(err, p.close()) }()
			p.setUp(ctx, cfg, options, siteOf(rank))
		}
		<-p.ready
		if p.err != nil {
			return p.err
		}
		end, err := p.run(ctx, rank)
		if first {
			endings <- end
		}
		return err
	})
	select {
	case end := <-endings:
		err = cmp.Or(err, end.stopped)
		if err == nil {
			p.job.options.Finish(end.summary)
		}
		return end.summary, err
	default:
		return Summary{}, err
	}
}

func (p *process) setUp(ctx context.Context, cfg *Config, options Options, at site) {
	defer close(p.ready)
	ctx, cancel := options.Control.untilStopped(ctx)
	defer cancel()
	p.job, p.err = prepare(ctx, cfg, options, at)
	if p.err == nil {
		p.err = p.admit(ctx)
	}
}

func (p *process) close() error {
	return errors.Join(p.weights.close(), p.outset.close(), release(p.lock))
}

// admit makes every check that can refuse the job, the cheapest first, and opens what it starts from.
func (p *process) admit(ctx context.Context) (err error) {
	j := p.job
	p.forecast = j.forecast(j.measureProcess())
	if err := j.site.agree(j.contentFacts); err != nil {
		return err
	}
	if err := j.checkCap(ctx, p.forecast.Memory); err != nil {
		return err
	}
	if j.site.leadsHost() {
		if err := j.checkHost(ctx, p.forecast.Memory); err != nil {
			return err
		}
	}
	if j.site.leads() {
		p.lock, err = j.claimOutputDir()
		if err == nil {
			err = j.checkFresh()
		}
		if err != nil {
			return err
		}
	}
	p.weights, err = j.openWeights(ctx)
	if err != nil {
		return err
	}
	if err := j.site.agree(p.weights.headerFacts); err != nil {
		return err
	}
	p.outset, err = j.findOutset(ctx, p.weights)
	if err != nil || p.outset.finished != nil {
		return err
	}
	p.saved = j.savedType(p.weights)
	if j.site.leads() {
		return cmp.Or(j.checkReplaceable(p.outset), j.checkRoom(p.saved))
	}
	return j.checkShared()
}

// run loads, trains and saves on one rank.
func (p *process) run(ctx context.Context, rank *comm.Rank) (end ending, err error) {
	j := p.job
	if rank.ID() == 0 {
		j.announce(p.outset)
	}
	if done := p.outset.finished; done != nil {
		if rank.ID() == 0 {
			end.summary = j.summary(*done)
		}
		return end, nil
	}
	w, err := j.start(ctx, rank, p.weights, p.outset)
	if err != nil {
		return end, err
	}
	defer func() { err = errors.Join(err, w.runner.Close()) }()
	if rank.ID() == 0 {
		return p.lead(ctx, w)
	}
	if _, err := w.trainProfiled(ctx, unobserved{}); err != nil || !w.finished() {
		return ending{stopped: errors.Join(ErrStopped, ErrReportedElsewhere)}, err
	}
	reader := rowReader{runner: w.runner}
	return end, w.streamWeights(reader.trained, func(string, []byte) error { return nil })
}

// lead is the run of rank 0, which keeps the logs and writes the model.
func (p *process) lead(ctx context.Context, w *worker) (ending, error) {
	if err := w.takeOverOutputDir(p.outset); err != nil {
		return ending{}, err
	}
	w.options.Start(p.forecast)
	log, err := newRecorder(p.job, p.forecast, p.outset.from)
	if err != nil {
		return ending{}, err
	}
	table, err := w.trainProfiled(ctx, log)
	progress := log.complete(w.progress)
	end, logErr := ending{summary: w.summary(progress)}, log.close(progress.Runtime, err == nil && w.finished())
	end.summary.Profile = table
	if err != nil || !w.finished() {
		end.stopped = w.errStopped()
		return end, cmp.Or(err, logErr)
	}
	reader := rowReader{source: p.weights, runner: w.runner}
	if err := cmp.Or(w.save(p.saved, reader.trained), logErr); err != nil { // the model matters more than its logs
		return end, err
	}
	return end, w.folder().SetRun(checkpoint.Run{Identity: p.outset.identity, Finished: &progress})
}

// start returns a rank's worker once every rank has loaded its weights. The caller closes its runner.
func (j *job) start(ctx context.Context, rank *comm.Rank, weights firstWeights, o outset) (*worker, error) {
	runner, err := j.program.StartOn((*engine.Rank)(rank))
	if err != nil {
		return nil, err
	}
	w := &worker{job: j, outset: o, rank: rank, runner: runner}
	w.dataRank, _ = j.mesh.Batch(rank.ID())
	ctx, cancel := j.options.Control.untilStopped(ctx)
	defer cancel()
	err = w.load(ctx, weights)
	if err == nil && o.from != nil {
		err = w.restore(ctx, o.from)
	}
	// A rank that failed to load waits too, or it might close the files under the others.
	if err := cmp.Or(err, rank.Barrier()); err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	return w, nil
}
