package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/provenance"
)

// maxRanksInProcess is far more than a machine has use for. The ranks' exchanges grow with its square.
const maxRanksInProcess = 1024

// A process holds what the ranks in one process share. The first of them sets it up while the others wait.
type process struct {
	options Options
	ready   chan struct{} // closed once the fields below are final
	err     error

	plan      *plan.Plan
	footprint plan.Footprint
	out       outdir.Dir
	weights   []*weights.Initial // for each of the objective's models, of which the first trains
	start     outdir.Start
	reference loss.Reference
	made      provenance.Record // only the leading process has it
	closers   []func() error
}

// An ending is how a rank's run ended. A stop is no failure of the job: all ranks leave together.
type ending struct {
	summary Summary // only rank 0 has one
	stopped error
}

// launch runs every rank of this process, and returns rank 0's summary if it is among them.
func launch(ctx context.Context, cfg *Config, options Options, disk durable.Disk) (Summary, error) {
	if options.Target != "" {
		return Summary{}, errors.New("a Target can only be planned for; leave it out to train")
	}
	if options.Ranks > maxRanksInProcess {
		return Summary{}, fmt.Errorf("--ranks: one process runs at most %d; start more with mpirun", maxRanksInProcess)
	}
	p := &process{options: options, ready: make(chan struct{}), err: errors.New("the run could not be set up")}
	endings := make(chan ending, 1) // a failed job may leave its rank running
	wanted, cancel := options.Control.untilStopped(ctx)
	defer cancel()
	how := comm.Options{
		Ranks: options.Ranks, Timeout: time.Duration(cfg.settings.DDPTimeout) * time.Second, GiveUp: wanted.Done(),
	}
	err := comm.Launch(ctx, how, func(ctx context.Context, rank *comm.Rank) (err error) {
		first := rank.ID() == 0 || !rank.InProcess()
		if first {
			defer func() { err = errors.Join(err, p.close()) }()
			at := site.Of(rank)
			at.Disk = disk
			p.setUp(ctx, cfg, at)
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
		if err == nil && p.plan.Site.Leads() {
			tell(options.Finish, end.summary)
		}
		return end.summary, err
	default:
		return Summary{}, err
	}
}

func (p *process) setUp(ctx context.Context, cfg *Config, at site.Site) {
	defer close(p.ready)
	ctx, cancel := p.options.Control.untilStopped(ctx)
	defer cancel()
	planned, footprint, err := prepare(ctx, cfg, p.options, at)
	if err == nil {
		p.plan, p.footprint, p.out = planned, footprint, outdir.New(planned.Site, planned.Config)
		err = p.admit(ctx)
	}
	p.err = err
}

func (p *process) close() (err error) {
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// admit makes every check that can refuse the run, the cheapest first, and opens what it starts from.
func (p *process) admit(ctx context.Context) error {
	at := p.plan.Site
	if err := at.Agree(p.plan.Facts); err != nil {
		return err
	}
	if err := p.plan.CheckFit(ctx, p.footprint, at.LeadsHost()); err != nil {
		return err
	}
	if at.Leads() {
		release, err := p.out.Claim(p.plan.Model)
		if err != nil {
			return err
		}
		p.closers = append(p.closers, release)
		if err := p.out.CheckFresh(); err != nil {
			return err
		}
	}
	if err := p.checkRewards(ctx); err != nil {
		return err
	}
	if err := p.checkTask(ctx); err != nil {
		return err
	}
	for _, m := range p.plan.Loss.Models() {
		if err := p.openWeights(ctx, m); err != nil {
			return err
		}
	}
	if err := p.findStart(ctx); err != nil || p.start.Finished != nil {
		return err
	}
	var checkpointBytes int64
	if p.plan.Steps.Save > 0 || p.plan.Config.SaveFirstStep {
		checkpointBytes = p.plan.Graphs.SavedBytes(p.plan.Config.SaveOnlyModel)
	}
	switch {
	case at.Leads():
		return p.admitOutput(checkpointBytes)
	case checkpointBytes > 0:
		return p.out.CheckShared()
	}
	return nil
}

// admitOutput checks that the results can go to output_dir, and makes the record that goes with them.
func (p *process) admitOutput(checkpointBytes int64) (err error) {
	output := p.weights[0].Output()
	if err := p.out.CheckReplaceable(p.start, output.HasBase()); err != nil {
		return err
	}
	if err := p.out.CheckRoom(output.Bytes(), checkpointBytes); err != nil {
		return err
	}
	if output.HasBase() {
		p.plan.Site.Notice("the adapter's base model differs from what is in base_model, so it will be saved in " +
			filepath.Join(p.out.Dir, weights.BaseFolder) + " for PEFT to load")
	}
	p.made, err = provenance.New(p.plan, p.start.Identity, p.start.From)
	return err
}

func (p *process) openWeights(ctx context.Context, m *assemble.Model) error {
	at := p.plan.Site
	w, err := weights.Open(ctx, at, m)
	if err != nil {
		return err
	}
	p.weights = append(p.weights, w)
	p.closers = append(p.closers, w.Close)
	return at.Agree(func() []site.Fact { return []site.Fact{{Name: "the model's weights", Value: w.Headers()}} })
}

func (p *process) findStart(ctx context.Context) error {
	content, err := p.weights[0].Content(ctx)
	if err != nil {
		return err
	}
	identity, err := p.plan.Identity(content)
	if err != nil {
		return err
	}
	if teacher := p.plan.Teacher; teacher != nil {
		facts, err := plan.TeacherFacts(ctx, teacher, p.weights[1])
		if err != nil {
			return err
		}
		maps.Copy(identity, facts)
	}
	if err := p.identifyRewards(ctx, identity); err != nil {
		return err
	}
	if p.plan.Graphs.NeedsReference() || p.plan.Graphs.NeedsSnapshot() { // which a resumed run may have to score again
		identity["the reference's adapter, from lora_model_dir"], err = p.weights[0].AdapterContent()
		if err != nil {
			return err
		}
	}
	p.start, err = p.out.FindStart(ctx, identity, p.plan.Steps.Total)
	if p.start.From != nil {
		p.closers = append(p.closers, p.start.From.Close)
	}
	if err != nil || p.start.From == nil || !p.plan.Graphs.NeedsReference() {
		return err
	}
	return readReference(p.start.From, &p.reference)
}
