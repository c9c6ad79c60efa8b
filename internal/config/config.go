// Package config reads a training run's settings from an axolotl YAML file, the DeepSpeed JSON that it names, and
// command-line overrides.
//
// One table of keys drives parsing, validation, the flags, docs/config.md and the JSON Schema. No key passes
// silently: each is honoured, reported as having no effect, warned about, or refused.
package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// Config holds the checked settings of one run, with defaults filled in. [Keys] documents each setting.
// Settings that depend on the size of the data are resolved by [Config.Steps], and those that depend on the
// number of ranks by [Config.Layout].
type Config struct {
	BaseModel       string         // a folder or a Hub id
	Revision        string         // of BaseModel on the Hub; empty for the default branch
	TokenizerConfig string         // a folder or a Hub id; empty for BaseModel's own tokenizer
	ModelOverrides  map[string]any // JSON values, each number as it is spelt, that replace fields of config.json
	ReinitWeights   bool
	OutputDir       string
	Quantization    Quantization

	UnfrozenParameters     []string // empty if the whole model trains, or only an adapter
	Tokens                 []string
	SpecialTokens          SpecialTokens
	Adapter                Adapter
	LoRA                   LoRAOptions
	LoadIn4Bit, LoadIn8Bit bool
	QuantizeExperts        bool // only with one of the two above

	Objective     Objective
	Answering     Answering
	SamplingBatch int     // 0 leaves it to the device
	RewardTimeout float64 // in seconds

	Datasets              []Dataset // from datasets, or from pretraining_dataset if Pretraining
	Pretraining           bool
	TestDatasets          []Dataset
	Deduplicate           bool
	DatasetPreparedPath   string // empty for the user's cache
	SamplePacking         bool
	EvalSamplePacking     bool
	ValSetSize            float64 // a fraction of the rows if below 1, else a count
	TrainOnInputs         bool
	ExcessLengthStrategy  ExcessLength
	SequenceLen           int
	ShuffleMergedDatasets bool
	CurriculumSampling    bool
	Seed                  int

	MicroBatchSize            int
	GradientAccumulationSteps int
	BatchSize                 int // rows a step on one rank: the product of the two above
	GlobalBatchSize           int // rows a step on all ranks if DeepSpeed fixes them, else 0; see [Config.WithLayout]
	EvalBatchSize             int
	NumEpochs                 float64
	MaxSteps                  int // 0 lets NumEpochs decide

	Optimizer    Optimizer
	LearningRate float64
	WeightDecay  float64
	AdamBeta1    float64
	AdamBeta2    float64
	AdamEpsilon  float64
	OptimArgs    OptimArgs
	MaxGradNorm  float64 // 0 switches clipping off

	LRScheduler      Scheduler
	CosineMinLRRatio float64
	WarmupSteps      float64 // a fraction of the run if below 1, as are LoggingSteps and EvalSteps
	WarmupRatio      float64
	DeepSpeedWarmup  DeepSpeedWarmup // see [Config.DeepSpeedSchedule]
	LoggingSteps     float64
	EvalSteps        float64
	EvalsPerEpoch    int
	EvalStrategy     Cadence
	UseTensorBoard   bool

	SaveSteps             float64 // a fraction of the run if below 1
	SavesPerEpoch         int
	SaveStrategy          Cadence
	SaveFirstStep         bool
	SaveTotalLimit        int // 0 or less keeps every checkpoint
	SaveOnlyModel         bool
	ResumeFromCheckpoint  string // a checkpoint, or a folder of them
	AutoResume            bool
	ResumeWithChangedRows bool
	OverwriteOutputDir    bool
	LossWatchdogThreshold float64 // 0 switches the watchdog off
	LossWatchdogPatience  int

	Device                string
	GPUMemoryFraction     float64
	BF16                  bool // whether any of the precision keys asks for mixed precision
	BF16IsAuto            bool // whether only bf16: auto does
	TF32                  bool
	MasterWeights         bool
	GradientCheckpointing bool
	Compile               bool
	Reproducible          bool

	Sharding   Sharding
	DDPTimeout int // seconds that a rank waits for the others

	// Notices tell of settings that have no effect or act differently here, and Warnings of services that the
	// run goes without. The caller shows each once, at the start.
	Notices, Warnings []string
	// OffloadNotices tell of offload keys, which have no effect. The trainer passes them on as notices on the CPU,
	// and as warnings on another device, whose memory they were meant to save.
	OffloadNotices []string

	chat   chat.Options // the top level's; see [Config.ChatTemplate]
	file   string
	folder string           // of the file; empty if the config is not in one
	places map[string]place // where each key that is set was written
	given  []given
	flags  []string

	ownRewards []RewardFunc // a program's
}

// AutoDevice is the Device that stands for the best one.
const AutoDevice = "auto"

// OptimArgs holds the settings of optim_args. All but Maximize belong to SGD.
type OptimArgs struct {
	Momentum, Dampening float64
	Nesterov, Maximize  bool
}

// Optimizer is an update rule. The many names of its implementations all map to one value.
type Optimizer string

// The optimizers.
const (
	AdamW     Optimizer = "adamw"
	AdamW8Bit Optimizer = "adamw_8bit" // with block-quantised moments
	SGD       Optimizer = "sgd"
)

// Scheduler is the shape of the learning rate over a run.
type Scheduler string

// The learning-rate schedules.
const (
	Constant           Scheduler = "constant"
	ConstantWithWarmup Scheduler = "constant_with_warmup"
	Linear             Scheduler = "linear"
	Cosine             Scheduler = "cosine"
)

// Cadence says when to evaluate, or when to write checkpoints. The zero value leaves that to the keys that give an
// interval.
type Cadence string

// The values of eval_strategy and save_strategy.
const (
	Never   Cadence = "no"
	BySteps Cadence = "steps"
	ByEpoch Cadence = "epoch"
)

// Origins says where the user set each key. It lets code that has only the values of a [Config] name them in its errors.
type Origins interface {
	IsSet(key string) bool
	Errorf(key, format string, args ...any) error
}

// IsSet reports whether the file, a flag or the DeepSpeed config gave key a value other than null. A nested key is
// written like "datasets[0].type" or "optim_args.momentum".
func (c *Config) IsSet(key string) bool {
	_, set := c.places[key]
	return set
}

// IsFlag reports whether a flag set or unset a top-level key.
func (c *Config) IsFlag(key string) bool { return slices.Contains(c.flags, key) }

// Errorf returns an error about key that starts with the file and line, or the flag, that set it.
// The format may use %w.
func (c *Config) Errorf(key, format string, args ...any) error {
	return c.placeOf(key).errorf(key, format, args...)
}

// placeOf returns where key was set, else where the nearest key around it was, else just the file.
func (c *Config) placeOf(key string) place {
	for key != "" {
		if at, set := c.places[key]; set {
			return at
		}
		key = key[:max(0, strings.LastIndexAny(key, ".["))]
	}
	return place{source: c.file}
}

// cite names key, as it was written, and where it was set.
func (c *Config) cite(key string) string {
	at := c.placeOf(key)
	return fmt.Sprintf("%s (%v)", cmp.Or(at.key, key), at)
}

// A place is a line of a file, a whole file, or a flag.
type place struct {
	source string
	line   int // 0 for the whole file
	flag   bool
	key    string // what the DeepSpeed config calls the setting here; messages prefer it to the YAML's name
}

func (p place) String() string {
	if p.flag || p.line == 0 {
		return p.source
	}
	return fmt.Sprintf("%s:%d", p.source, p.line)
}

// errorf formats a message about key, which may be empty, at p.
func (p place) errorf(key, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	key = cmp.Or(p.key, key)
	if key == "" || p.flag && p.source == "--"+flagName(key) {
		return fmt.Errorf("%v: %w", p, err)
	}
	return fmt.Errorf("%v: %s: %w", p, key, err)
}
