// Package train fine-tunes a language model, or trains one from scratch, as an axolotl config describes.
//
// [Plan] forecasts a run and [Run] carries it out. Neither prints nor installs a signal handler: progress goes to
// [Callbacks], a [Control] saves or ends the run, and cancelling the context abandons the work.
package train

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/run/plan"
)

// ErrReportedElsewhere is what Run returns under mpirun or srun when the job failed and another process has the
// error to print. The caller should exit non-zero and print nothing.
var ErrReportedElsewhere = comm.ErrReportedElsewhere

// ErrDoesNotFit is matched by the error of work that was refused because it needs more memory than the machine has,
// or than Options.MaxMemory allows.
var ErrDoesNotFit = plan.ErrDoesNotFit

// Options holds how a run is carried out. The zero value is ready to use.
type Options struct {
	// Ranks is the number of ranks that Run starts in this process, or that Plan forecasts. Zero means one, or under
	// mpirun or srun those of the launcher. Each data-parallel rank adds its own rows to a step.
	Ranks int
	// Threads is the number of threads that each rank computes with, and never changes a result. Zero shares out
	// every core that the ranks may use.
	Threads int
	// Profile times every op of the steps. Run then fills in Summary.Profile, and writes trace.json to output_dir.
	// Under mpirun or srun, all processes must set it alike.
	Profile bool
	// MaxMemory, unless 0, caps the bytes that the ranks in this process take for weights, gradients, optimizer state,
	// workspace and rows: all of [Memory] but Process, which is Go's heap and code. Work that needs more is refused,
	// with [ErrDoesNotFit], before any weight is read.
	MaxMemory int64
	// Target, unless empty, names a GPU for [Plan] and [PlanLayouts] to compile for, in place of the config's device. The
	// machine needs XLA's plugin for CUDA, but no GPU. [engine.Targets] lists the names.
	Target string
	// Control, unless nil, lets callbacks and other goroutines save or end a run.
	Control *Control
	Callbacks
}

// Callbacks are told how a run goes. Any of them may be nil. They are called one at a time, and the run waits.
// Only rank 0 calls them, from a goroutine that need not be the caller's.
type Callbacks struct {
	// Notice gets what a user should know, such as how many rows were dropped.
	Notice func(message string)
	// Warning gets what a user may have to act on, such as a skipped step.
	Warning func(message string)
	// Download is called as the download of a file starts and as its bytes arrive.
	Download func(Download)
	// Reference is called as the reference of an objective such as DPO is scored, which comes before Start.
	Reference func(Progress)
	// Start is called once the weights are in memory, before any step.
	Start func(Forecast)
	// Step is called after every step, with what that step alone measured.
	Step func(Metrics)
	// Log is called with each line of the log, which covers the steps since the one before: every logging_steps, and
	// after the last step. A step that was skipped has a line of its own.
	Log func(Metrics)
	// Completions is called after Log, with num_completions_to_print of the latest samples of a run with rl: grpo.
	Completions func([]Completion)
	// Evaluate is called after each pass over the validation rows and the test sets.
	Evaluate func(Evaluation)
	// Checkpoint is called for each checkpoint, once it is whole.
	Checkpoint func(Checkpoint)
	// Finish is called once the model is saved.
	Finish func(Summary)
}

// Download is how far the download of a file has got.
type Download struct {
	File string
	// Done and Total count bytes.
	Done, Total int64
}

// Completion is an answer that the model has sampled to learn from.
type Completion struct {
	// Prompt is the text that the model saw, without special tokens.
	Prompt, Text string
	// Reward is the weighted sum of the rewards, or NaN if none applies.
	Reward, Advantage float64
}

// Progress is how far some work has got, in units of its own.
type Progress struct{ Done, Total int }

// Checkpoint is a saved state of a run.
type Checkpoint struct {
	// Step is the number of steps done.
	Step int
	// Dir is the folder, which resume_from_checkpoint and [ModelChoice] take.
	Dir string
}

// Metrics describes one or more steps.
type Metrics struct {
	// Step is the latest of them. The first of a run is 1.
	Step  int
	Epoch float64
	// Loss is the mean of those steps' losses, each a mean over all of its label tokens, or for preferences its rows.
	Loss float64
	// GradNorm is the latest step's global gradient norm, before clipping.
	GradNorm float64
	// LearningRate is the rate of the latest step.
	LearningRate    float64
	TokensPerSecond float64
	// MemoryBytes is the resident memory of rank 0's process, or 0 if the system does not say.
	MemoryBytes int64
	// DevicePeakBytes is the most memory that has been in use on any one GPU, or 0 without one.
	DevicePeakBytes int64
	// Skipped says that Loss or GradNorm is not finite, so that the step changed nothing.
	Skipped bool
	// Measures has the means of whatever else the objective measures, under their names in the log, such as
	// "rewards/margins". It is nil if there are none.
	Measures map[string]float64
}

// Evaluation is the result of one pass over the validation rows and the test sets.
type Evaluation struct {
	// Step is the number of steps done, so 0 for the model as it was loaded.
	Step  int
	Epoch float64
	// Loss is the mean over all the validation rows, or if there are none, of all test sets.
	Loss float64
	// Tests has an entry for each of test_datasets.
	Tests   []TestLoss
	Runtime time.Duration
	// Measures is as in [Metrics], for the same rows as Loss. If the run generates answers, it has their scores too, such as
	// "exact_match" or "reward", and those of each test set after its name and an underscore.
	Measures map[string]float64
	// NoLoss says that there is neither Loss nor Tests, as under GRPO, whose rows have no answers to predict.
	NoLoss bool
}

// TestLoss is the mean loss over one test set.
type TestLoss struct {
	// Name is made from the last part of the set's path, and differs from that of any other.
	Name string
	Loss float64
}

// Summary describes a finished run, with the steps that came before a resume.
type Summary struct {
	Steps        int
	SkippedSteps int
	Tokens       int64
	// Loss is the mean of the losses of all steps that were not skipped.
	Loss float64
	// Runtime covers the steps, the evaluations and the checkpoints, but not loading or saving the model.
	Runtime time.Duration
	// OutputDir is the folder that holds the model and the logs.
	OutputDir string
	// Profile, with Options.Profile, is a table of where rank 0's time went. Its wording may change between releases.
	Profile string
}

// Run trains the model that cfg describes, and writes it and the logs to output_dir. It refuses a run that cannot
// fit in memory before it downloads any weights. If ctx is cancelled, Run stops within a micro-batch, keeps the logs,
// saves nothing more, and returns an error that wraps the context's.
//
// Under mpirun or srun every process calls Run once, with the same config. Only rank 0 gets a Summary.
func Run(ctx context.Context, cfg *Config, options Options) (Summary, error) {
	return runOn(ctx, cfg, options, durable.OS{})
}

// runOn is Run on a given disk.
func runOn(ctx context.Context, cfg *Config, options Options, disk durable.Disk) (Summary, error) {
	options.Control = cmp.Or(options.Control, new(Control))
	summary, err := launch(ctx, cfg, options, disk)
	stopped := options.Control.reset()&stopRequest != 0
	if stopped && errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = errStoppedAtOnce // a stop cancels the set-up
	}
	return summary, err
}
