// Package plan settles all that can be known of a run before a weight is read: its model, rows, steps and program, and
// whether it fits in memory.
package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/rollout"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/internal/run/task"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/optim"
)

// A Plan never changes once it is made, so ranks share it.
type Plan struct {
	Site   site.Site
	Device Device
	Config *config.Config // with the batch sizes of one data rank
	Layout config.Layout
	Mesh   mesh.Mesh

	Model      *assemble.Model // the one that trains
	Teacher    *assemble.Model // nil if there is none
	Data       feed.Data
	Training   feed.Feed     // a *rollout.Feed if the run samples its rows, and otherwise a *feed.Fixed
	Evaluation []*feed.Fixed // empty if the run never evaluates its loss
	Steps      config.Steps

	Loss    loss.Loss
	Graphs  *step.Graphs
	Program *engine.Program
	// Sampling is what each data rank can sample at once. It is zero if the run never samples.
	Sampling infer.Limits

	// Judge scores the samples of a run that has any. Only the leading process has one, and only rank 0 may use it.
	Judge *judge.Judge
	// Task has the questions that each evaluation asks, if it asks any. TaskJudge, which may be Judge, scores their answers.
	Task      *task.Task
	TaskJudge *judge.Judge

	rateShare optim.Schedule
}

// New plans the run that a config describes, for its own device unless a target is named. Every process must call it.
func New(ctx context.Context, at site.Site, c *config.Config, target string) (*Plan, error) {
	layout, err := c.Layout(at.Size())
	if err != nil {
		return nil, err
	}
	d, err := OpenDevice(at, c, target)
	if err != nil {
		return nil, err
	}
	return newOn(ctx, at, c.WithLayout(layout), layout, d)
}

// newOn is New once the layout and the device are settled.
func newOn(ctx context.Context, at site.Site, c *config.Config, layout config.Layout, d Device) (*Plan, error) {
	if c.Reproducible && !d.IsHost() {
		return nil, c.Errorf("reproducible", "%v may add numbers in any order, so it cannot give identical results; "+
			"remove the key, or set device: cpu", d)
	}
	c, err := d.Suit(at, c)
	if err != nil {
		return nil, err
	}
	Remark(at, c, d)
	if layout.Notice != "" {
		at.Notice(layout.Notice)
	}
	p := &Plan{Site: at, Device: d, Config: c, Layout: layout}
	p.Model, err = assemble.Open(ctx, at, d.Spec(c, layout.Spread))
	if err != nil {
		return nil, err
	}
	p.Teacher, err = OpenTeacher(ctx, at, c, p.Model)
	if err != nil {
		return nil, err
	}
	p.Data, err = feed.Load(ctx, at, c, p.Model, layout.DataRanks())
	if err != nil {
		return nil, err
	}
	p.Model.ObserveRows(p.Data.Train.Len(), p.Data.Train.Row)
	if err := p.compile(nil); err != nil {
		return nil, err
	}
	if err := p.openJudge(ctx); err != nil {
		return nil, err
	}
	if err := p.openTaskJudge(ctx); err != nil {
		return nil, err
	}
	if p.Loss.NoDropout && c.Adapter != "" && c.LoRA.Dropout > 0 {
		at.Notice(c.Errorf("lora_dropout", "it has no effect, since this loss switches dropout off").Error())
	}
	p.Model.Remark(at)
	p.Data.Remark(at)
	if rollouts := p.Rollouts(); rollouts != nil {
		rollouts.Remark(at)
	}
	p.remarkOnTask()
	return p, nil
}

// Remark passes on what a config has to say about its keys.
func Remark(at site.Site, c *config.Config, d Device) {
	notices, warnings := slices.Concat(c.OffloadNotices, c.Notices), c.Warnings
	if !d.IsHost() { // there the user may be counting on offloading
		notices, warnings = c.Notices, slices.Concat(c.OffloadNotices, c.Warnings)
	}
	for _, message := range notices {
		at.Notice(message)
	}
	for _, message := range warnings {
		at.Warning(message)
	}
}

// with returns the plan that other settings make of the same files. On XLA its memory is an estimate.
func (p *Plan) with(ctx context.Context, c *config.Config) (*Plan, error) {
	layout, err := c.Layout(p.Site.Size())
	if err != nil {
		return nil, err
	}
	v := &Plan{Site: p.Site, Device: p.Device, Config: c.WithLayout(layout), Layout: layout, Data: p.Data}
	v.Judge, v.TaskJudge = p.Judge, p.TaskJudge
	v.Model, v.Teacher, err = p.build(c, layout.Spread)
	if err != nil {
		return nil, err
	}
	if c.SequenceLen != p.Config.SequenceLen || c.IsSet("sequence_len") != p.Config.IsSet("sequence_len") {
		alone := p.Site
		alone.Processes = comm.Alone() // the other processes take no part
		v.Data, err = feed.Load(ctx, alone, v.Config, v.Model, layout.DataRanks())
		if err != nil {
			return nil, err
		}
	}
	return v, v.compile(p.Program)
}

// compile fills in all that follows from the model and the data. Memory is estimated from similar, unless that is nil.
func (p *Plan) compile(similar *engine.Program) (err error) {
	c, dataRanks := p.Config, p.Layout.DataRanks()
	p.Loss = p.Device.Loss(c, p.Model, p.Teacher)
	if err := p.Data.CheckPositions(p.Loss.Models()...); err != nil {
		return err
	}
	if err := p.chooseFeeds(); err != nil {
		return err
	}
	p.Mesh, err = p.Layout.Mesh()
	if err != nil {
		return err
	}
	p.rateShare = rateSchedule(c, p.Steps)
	p.Graphs = step.Build(p.Loss, c, p.Layout, p.Training, p.Evaluation)
	if p.Graphs.NeedsKL() && p.Training.RowsIn(c.GradientAccumulationSteps*dataRanks) < 2 {
		return c.Errorf("micro_batch_size", "a step has one row, but this loss compares each answer with another row's prompt; "+
			"raise this key or gradient_accumulation_steps")
	}
	if err := p.chooseTask(); err != nil {
		return err
	}
	p.addSampling(p.rolloutNeeds(), p.Task.Need(dataRanks))
	p.Program, err = engine.Compile(engine.Options{
		Device: p.Device.Device, Threads: p.Site.Threads, Recompute: c.GradientCheckpointing, Unfused: !c.Compile,
		Mesh: p.Mesh, Layouts: p.Graphs.Layouts, Reproducible: c.Reproducible, EstimateFrom: similar,
		KeepGathered: p.Layout.Stage == config.WeightStage && !p.Layout.ReshardAfterForward,
		Transient:    p.Graphs.Variables[step.Sampling],
	}, p.Graphs.All()...)
	if err != nil {
		return fmt.Errorf("compiling %s: %w", c.BaseModel, err)
	}
	return nil
}

// chooseFeeds settles the steps. Prompts have no answers, and so no loss to evaluate.
func (p *Plan) chooseFeeds() (err error) {
	c, dataRanks := p.Config, p.Layout.DataRanks()
	if c.Objective.Samples() {
		p.Training, p.Steps, err = rollout.New(c, p.Loss, p.Data, dataRanks)
		return err
	}
	p.Training, p.Steps, err = p.Data.Training(c, dataRanks)
	if err == nil && p.Steps.Eval > 0 {
		p.Evaluation, err = p.Data.Evaluation(c, p.Data.Splits()[1:], dataRanks)
	}
	return err
}

// Rate returns the learning rate of the step that follows that many.
func (p *Plan) Rate(done int) float64 { return p.Config.LearningRate * p.rateShare(done) }

func rateSchedule(c *config.Config, steps config.Steps) optim.Schedule {
	if schedule := c.DeepSpeedSchedule(steps); schedule != nil {
		return schedule
	}
	switch c.LRScheduler {
	case config.Constant:
		return optim.Constant(0) // as in transformers, it ignores the warm-up
	case config.ConstantWithWarmup:
		return optim.Constant(steps.Warmup)
	case config.Linear:
		return optim.Linear(steps.Warmup, steps.Total)
	default:
		return optim.Cosine(steps.Warmup, steps.Total, c.CosineMinLRRatio)
	}
}
