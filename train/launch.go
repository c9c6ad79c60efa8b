package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/comm"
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
	weights  firstWeights
	saved    tensor.DType
}

// launch runs every rank of this process, and returns rank 0's summary if it is among them.
func launch(ctx context.Context, cfg *Config, options Options) (Summary, error) {
	if options.Ranks > maxRanksInProcess {
		return Summary{}, fmt.Errorf("--ranks: one process runs at most %d; start more with mpirun", maxRanksInProcess)
	}
	p := &process{ready: make(chan struct{}), err: errors.New("the run could not be set up")}
	summaries := make(chan Summary, 1) // a failed job may leave its rank running
	how := comm.Options{Ranks: options.Ranks, Timeout: time.Duration(cfg.settings.DDPTimeout) * time.Second}
	err := comm.Launch(ctx, how, func(ctx context.Context, rank *comm.Rank) (err error) {
		if rank.ID() == 0 || !rank.InProcess() {
			defer func() { err = errors.Join(err, p.weights.close()) }()
			p.setUp(ctx, cfg, options, siteOf(rank))
		}
		if <-p.ready; p.err != nil {
			return p.err
		}
		summary, err := p.run(ctx, rank)
		if rank.ID() == 0 {
			summaries <- summary
		}
		return err
	})
	select {
	case summary := <-summaries:
		if err == nil {
			p.job.options.Finish(summary)
		}
		return summary, err
	default:
		return Summary{}, err
	}
}

func (p *process) setUp(ctx context.Context, cfg *Config, options Options, at site) {
	defer close(p.ready)
	if p.job, p.err = prepare(ctx, cfg, options, at); p.err == nil {
		p.err = p.admit(ctx)
	}
}

// admit makes every check that can refuse the job, the cheapest first, and opens the weights.
func (p *process) admit(ctx context.Context) (err error) {
	j := p.job
	p.forecast = j.forecast(j.measureProcess())
	if err := j.site.agree(j.contentFacts); err != nil {
		return err
	}
	if j.site.leadsHost() {
		if err := j.checkHost(ctx, p.forecast.Memory); err != nil {
			return err
		}
	}
	if j.site.leads() {
		if err := j.checkOutputDir(); err != nil {
			return err
		}
	}
	if p.weights, err = j.openWeights(ctx); err != nil {
		return err
	}
	if err := j.site.agree(p.weights.headerFacts); err != nil {
		return err
	}
	if p.saved = j.savedType(p.weights); j.site.leads() {
		return j.checkRoom(p.saved)
	}
	return nil
}

// run loads, trains and saves on one rank. Only rank 0 has a summary.
func (p *process) run(ctx context.Context, rank *comm.Rank) (summary Summary, err error) {
	w, err := p.job.start(ctx, rank, p.weights)
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = errors.Join(err, w.runner.Close()) }()
	reader := rowReader{runner: w.runner}
	if rank.ID() != 0 {
		if err := w.train(ctx, unobserved{}); err != nil {
			return Summary{}, err
		}
		return Summary{}, w.streamWeights(reader.trained, func(string, []byte) error { return nil })
	}

	w.options.Start(p.forecast)
	log, err := newRecorder(p.job, p.forecast)
	if err != nil {
		return Summary{}, err
	}
	err = w.train(ctx, log)
	summary, logErr := log.finish()
	if err == nil {
		reader.source = p.weights
		err = w.save(p.saved, reader.trained)
	}
	return summary, errors.Join(err, logErr)
}

// start returns a rank's worker once every rank has loaded its weights. The caller closes its runner.
func (j *job) start(ctx context.Context, rank *comm.Rank, weights firstWeights) (*worker, error) {
	runner, err := j.program.StartOn((*engine.Rank)(rank))
	if err != nil {
		return nil, err
	}
	w := &worker{job: j, runner: runner}
	w.dataRank, _ = j.mesh.Batch(rank.ID())
	// A rank that failed to load waits too, or it might close the files under the others.
	if err := cmp.Or(w.load(ctx, weights), rank.Barrier()); err != nil {
		return nil, errors.Join(err, runner.Close())
	}
	return w, nil
}
