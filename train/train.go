// Package train fine-tunes a language model, or trains one from scratch, as an axolotl config describes.
//
// [Plan] forecasts a run and [Run] carries it out. Neither prints nor installs a signal handler: progress goes to
// [Callbacks], and cancelling the context stops the work.
package train

import (
	"context"
	"errors"
	"time"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/host"
)

// Config holds the checked settings of a run.
type Config struct {
	settings *config.Config
}

// LoadConfig reads an axolotl YAML file. Overrides, which may be nil, map a key to the YAML text that replaces its
// value. The error has a line for each problem.
func LoadConfig(path string, overrides map[string]string) (*Config, error) {
	settings, err := config.Load(path, overrides)
	if err != nil {
		return nil, err
	}
	return &Config{settings}, nil
}

// Options holds what does not change a run's results. The zero value is ready to use.
type Options struct {
	// Threads is the number of threads that compute. Zero means every core that the process may use.
	Threads int
	Callbacks
}

// Callbacks are told how a run goes. Any of them may be nil. They are called one at a time, and the run waits.
type Callbacks struct {
	// Notice gets what a user should know, such as how many rows were dropped.
	Notice func(message string)
	// Warning gets what a user may have to act on, such as a skipped step.
	Warning func(message string)
	// Download is called as the download of a file starts and as its bytes arrive.
	Download func(file string, done, total int64)
	// Start is called once the weights are in memory, before any step.
	Start func(Forecast)
	// Step is called after every step, the first of which is 1.
	Step func(step int)
	// Log is called every logging_steps, after the last step, and after each step that was skipped.
	Log func(Metrics)
	// Evaluate is called after each pass over the validation rows.
	Evaluate func(Evaluation)
}

// Metrics describes the steps since the last log line, or one step that was skipped.
type Metrics struct {
	Step  int
	Epoch float64
	// Loss is the mean of those steps' losses, each the mean over all of its label tokens.
	Loss float64
	// GradNorm is the latest step's global gradient norm, before clipping.
	GradNorm float64
	// LearningRate is the rate of the latest step.
	LearningRate    float64
	TokensPerSecond float64
	// MemoryBytes is the resident memory of the process, or 0 if the system does not say.
	MemoryBytes int64
	// Skipped says that Loss or GradNorm is not finite, so that the step changed nothing.
	Skipped bool
}

// Evaluation is the result of one pass over the validation rows.
type Evaluation struct {
	// Step is the number of steps done, so 0 for the model as it was loaded.
	Step  int
	Epoch float64
	// Loss is the mean over all label tokens.
	Loss    float64
	Runtime time.Duration
}

// Summary describes a finished run.
type Summary struct {
	Steps        int
	SkippedSteps int
	Tokens       int64
	// Loss is the mean of the losses of all steps that were not skipped.
	Loss float64
	// Runtime covers the steps and the evaluations, but not loading or saving.
	Runtime time.Duration
	// OutputDir is the folder that holds the model and the logs.
	OutputDir string
}

// Plan forecasts the run that cfg describes. It tokenises the data and compiles the program, but neither reads nor
// downloads weights, and leaves output_dir alone. If the run cannot fit on this machine, it warns.
func Plan(ctx context.Context, cfg *Config, options Options) (Forecast, error) {
	j, err := prepare(ctx, cfg, options)
	if err != nil {
		return Forecast{}, err
	}
	forecast, refusal := j.plan(ctx)
	if err := ctx.Err(); err != nil {
		return Forecast{}, err
	}
	if refusal != nil {
		j.options.Warning(refusal.Error())
	}
	return forecast, nil
}

// Run trains the model that cfg describes, and writes it and the logs to output_dir. It refuses a run that cannot
// fit in memory before it downloads any weights. If ctx is cancelled, Run stops within a micro-batch, keeps the logs,
// saves no model, and returns an error that wraps the context's.
func Run(ctx context.Context, cfg *Config, options Options) (Summary, error) {
	j, err := prepare(ctx, cfg, options)
	if err != nil {
		return Summary{}, err
	}
	forecast, err := j.plan(ctx)
	if err != nil {
		return Summary{}, err
	}
	return j.run(ctx, forecast)
}

func (j *job) run(ctx context.Context, forecast Forecast) (summary Summary, err error) {
	if err := j.checkOutputDir(); err != nil {
		return Summary{}, err
	}
	start, err := j.openWeights(ctx)
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = errors.Join(err, start.close()) }()
	saved := j.savedType(start)
	if err := j.checkRoom(saved); err != nil {
		return Summary{}, err
	}

	runner, err := j.program.Start()
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	w := &worker{job: j, runner: runner}
	if err := w.load(ctx, start); err != nil {
		return Summary{}, err
	}

	j.options.Start(forecast)
	log, err := newRecorder(j, forecast)
	if err != nil {
		return Summary{}, err
	}
	err = w.train(ctx, log)
	summary, logErr := log.finish()
	if err == nil {
		err = w.save(saved)
	}
	return summary, errors.Join(err, logErr)
}

func (o Options) withDefaults() Options {
	if o.Threads <= 0 {
		o.Threads = host.Cores()
	}
	if o.Download == nil {
		o.Download = func(string, int64, int64) {}
	}
	o.Notice, o.Warning = orNothing(o.Notice), orNothing(o.Warning)
	o.Start, o.Step, o.Log, o.Evaluate = orNothing(o.Start), orNothing(o.Step), orNothing(o.Log), orNothing(o.Evaluate)
	return o
}

func orNothing[T any](callback func(T)) func(T) {
	if callback == nil {
		return func(T) {}
	}
	return callback
}
