package train

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/optim"
)

// A job is all that is known of a run before a weight is read. It never changes once prepared, so workers share it.
type job struct {
	config  *config.Config // with the batch sizes of one data rank
	options Options
	site    site
	// earlierPeak is the most memory that the process had held before this job, which says nothing about it.
	earlierPeak int64

	device   device
	sharding sharding
	mesh     mesh.Mesh

	origin
	model   tunedModel
	dataset *dataset.Dataset

	steps          config.Steps
	rateShare      optim.Schedule
	batches        *dataset.Schedule
	evaluationSets []evaluationSet // empty if the run never evaluates

	graphs  *graphs
	program *engine.Program
	// original is the program of the job that this one is a variant of, if it is one.
	original *engine.Program
}

func prepare(ctx context.Context, cfg *Config, options Options, at site) (*job, error) {
	if err := at.agree(func() []fact { return launchFacts(cfg.settings) }); err != nil {
		return nil, err
	}
	options, err := options.settle(at)
	if err != nil {
		return nil, err
	}
	resident, _ := host.ResidentMemory()
	j := &job{options: options, site: at, earlierPeak: resident.Peak}
	if err := j.spread(cfg.settings); err != nil {
		return nil, err
	}
	if err := j.openDevice(); err != nil {
		return nil, err
	}
	if err := j.open(ctx); err != nil {
		return nil, err
	}
	if err := j.build(ctx, at); err != nil {
		return nil, err
	}
	j.remarkOnModel()
	j.remarkOnData()
	return j, nil
}

// open passes on the config's remarks, and reads all of the model but its weights.
func (j *job) open(ctx context.Context) error {
	for _, message := range j.config.OffloadNotices {
		if j.device.isHost() {
			j.options.Notice(message)
		} else {
			j.options.Warning(message)
		}
	}
	for _, message := range j.config.Notices {
		j.options.Notice(message)
	}
	for _, message := range j.config.Warnings {
		j.options.Warning(message)
	}
	if err := j.site.download(func() error { return j.locate(ctx) }); err != nil {
		return err
	}
	return j.describe()
}

// with returns the job that other settings make of the same model and data files. On XLA its memory is an estimate.
func (j *job) with(ctx context.Context, c *config.Config) (*job, error) {
	variant := &job{options: j.options, site: j.site, device: j.device, origin: j.origin, original: j.program}
	if err := variant.spread(c); err != nil {
		return nil, err
	}
	if c.SequenceLen == j.config.SequenceLen {
		variant.dataset = j.dataset
	}
	return variant, variant.build(ctx, alone(1))
}

// spread settles the settings that depend on the number of ranks.
func (j *job) spread(c *config.Config) (err error) {
	j.sharding.Layout, err = c.Layout(j.site.size())
	if err != nil {
		return err
	}
	j.config = c.WithLayout(j.sharding.Layout)
	s := &j.sharding
	s.reproducible = c.Reproducible
	if s.reproducible && s.Stage > 0 && s.Replicate > 1 {
		j.config.Notices = append(slices.Clip(c.Notices), fmt.Sprintf("reproducible: true shards over all %d data ranks, "+
			"not over %d in each of %d replicas", s.DataRanks(), s.Shard, s.Replicate))
		s.Replicate, s.Shard = 1, s.DataRanks()
	}
	j.mesh, err = j.sharding.mesh()
	return err
}

func (j *job) hubOptions() hub.Options {
	return hub.Options{
		Getenv: os.Getenv, Notice: j.options.Notice,
		Progress: func(p hub.Progress) { j.options.Download(Download{p.File, p.Done, p.Total}) },
	}
}

// locate finds the folders of the model and the tokenizer, and downloads all but the weights.
func (j *job) locate(ctx context.Context) (err error) {
	c, options := j.config, j.hubOptions()
	if checkpoint.Is(c.BaseModel) && holds(c.BaseModel, peft.ConfigFile) {
		return c.Errorf("base_model", "%s is the checkpoint of an adapter; give it as lora_model_dir", c.BaseModel)
	}
	j.base, err = hub.Resolve(ctx, c.BaseModel, c.Revision, options)
	if err != nil {
		return c.Errorf("base_model", "%w", err)
	}
	j.tokenizerDir = j.base.Dir
	if c.TokenizerConfig == "" || c.TokenizerConfig == c.BaseModel {
		return nil
	}
	if info, err := os.Stat(c.TokenizerConfig); err == nil && info.IsDir() {
		j.tokenizerDir = c.TokenizerConfig // unlike a model's folder, it needs no config.json
		return nil
	}
	other, err := hub.Resolve(ctx, c.TokenizerConfig, "", options)
	if err != nil {
		return c.Errorf("tokenizer_config", "%w", err)
	}
	j.tokenizerDir = other.Dir
	return nil
}

// build makes the model, the rows unless the job has them, the schedules and the program. Every process of the site
// must call it.
func (j *job) build(ctx context.Context, at site) (err error) {
	j.model, err = j.loadModel(j.sharding.Tensor)
	if err != nil {
		return err
	}
	j.sharding.persistent = j.sharding.PersistenceThreshold(j.model.Width)
	if j.dataset == nil {
		if err := at.download(func() error { return j.loadData(ctx) }); err != nil {
			return err
		}
	}
	if err := j.checkPositions(); err != nil {
		return err
	}
	if err := j.schedule(); err != nil {
		return err
	}
	return j.compile()
}

func (j *job) checkPositions() error {
	if limit, longest := j.model.MaxPositions, j.longestRow(); limit > 0 && longest > limit {
		return j.config.Errorf("sequence_len", "a row has %d tokens, but the model has only %d positions; "+
			"set sequence_len to %[2]d or less", longest, limit)
	}
	return nil
}

// processThreads returns the threads for work that a process does once for all its ranks.
func (j *job) processThreads() int { return min(j.options.Threads*j.site.ranks, host.Cores()) }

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

func (j *job) compile() (err error) {
	j.graphs = buildGraphs(j.model.Model, j.config, j.sharding, j.batches.Bounds(j.steps.Total), j.evaluationBounds())
	options := engine.Options{
		Device: j.device.Device, Threads: j.options.Threads,
		Recompute: j.config.GradientCheckpointing, Unfused: !j.config.Compile,
		Mesh: j.mesh, Layouts: j.graphs.layouts, KeepGathered: j.sharding.keepsGathered(),
		Reproducible: j.sharding.reproducible, EstimateFrom: j.original,
	}
	j.program, err = j.options.compile(options, j.graphs.all()...)
	if err != nil {
		return fmt.Errorf("compiling %s: %w", j.config.BaseModel, err)
	}
	return nil
}
