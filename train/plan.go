package train

import (
	"cmp"
	"context"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/freeze"
	"github.com/shoal/shoal/internal/run/plan"
)

// Forecast says what a run will do and what it will take.
type Forecast struct {
	// Model is base_model, as the config gives it.
	Model      string `json:"model"`
	Parameters int64  `json:"parameters"`
	// TrainableParameters counts the elements that train. Like Parameters, it includes an adapter's.
	TrainableParameters int64 `json:"trainable_parameters"`
	// Teacher is kd_teacher_model, if the run has one. Its parameters are not among those above, but they are in Memory.
	Teacher           string `json:"teacher,omitempty"`
	TeacherParameters int64  `json:"teacher_parameters,omitzero"`
	// Patterns has an entry for each of unfrozen_parameters.
	Patterns []Pattern `json:"unfrozen_parameters,omitempty"`
	// Precision is the type of the activations: "float32" or "bfloat16".
	Precision string `json:"precision"`

	// DataSets says what became of the rows of each data set, and then of each test set.
	DataSets []DataSet `json:"data_sets"`
	Rows     int       `json:"rows"`
	// ValidationRows includes those of the test sets.
	ValidationRows int `json:"validation_rows"`
	// BatchSize is the number of rows in a full step, over all ranks. If rows are Packed, it is their mean number.
	BatchSize int     `json:"batch_size"`
	Packed    bool    `json:"sample_packing"`
	Steps     int     `json:"steps"`
	Epochs    float64 `json:"epochs"`
	// Generations, if the run samples its rows, is how many each prompt gets. BatchSize then counts completions, Tokens
	// takes each to be of the greatest length, and FLOPs leaves out sampling and the reference.
	Generations int `json:"num_generations,omitzero"`
	// Tokens and FLOPs are sums over all steps, without evaluation. FLOPs takes each row to be of the mean length.
	Tokens int64   `json:"tokens"`
	FLOPs  float64 `json:"flops"`

	Ranks  int    `json:"ranks"`
	Layout Layout `json:"layout"`
	// BytesSent is what a rank sends to the others in a full step, with rows of the mean length.
	BytesSent int64 `json:"bytes_sent"`

	// Threads is the number that each rank has.
	Threads int `json:"threads"`
	// Device is "cpu", "cuda", "rocm" or "xla:cpu". On a GPU, Memory is the GPU's but for Data and Process.
	Device string `json:"device"`
	// Target is that of the Options.
	Target string `json:"target,omitempty"`
	// DeviceBytes is the memory that a run may take of each GPU, or 0 without one.
	DeviceBytes int64 `json:"device_bytes,omitzero"`
	// Attention says how XLA computes it, and why if that is not the fastest way. Its wording may change between releases.
	Attention string `json:"attention,omitempty"`
	// Kernels names the instruction set that the CPU computes with, or else the device.
	Kernels string `json:"kernels"`

	// Memory and PeakBytes are those of each rank, when it is a process of its own.
	Memory Memory `json:"memory"`
	// PeakBytes is the most resident memory that the process will hold, from reading the data to saving the model.
	// On a GPU it is the most of that GPU's memory.
	PeakBytes int64 `json:"peak_bytes"`
	// OneProcessBytes is the peak of a process that holds all the ranks, in the host's memory.
	OneProcessBytes int64 `json:"one_process_bytes"`
	// Layouts, for a Target, is what [PlanLayouts] gives for DeviceBytes.
	Layouts []LayoutChoice `json:"layouts,omitzero"`

	program *engine.Program
}

// Pattern is an entry of unfrozen_parameters, with what it matches.
type Pattern struct {
	Text    string  `json:"pattern"`
	Matches []Match `json:"matches"`
}

// Match is the rows [Start, End) of a tensor, which has that many Rows, and the Elements in them.
type Match struct {
	Tensor   string `json:"tensor"`
	Start    int    `json:"start"`
	End      int    `json:"end"`
	Rows     int    `json:"rows"`
	Elements int64  `json:"elements"`
	// Experts says that the tensor stacks the experts of a mixture, and that Start, End and Rows count those.
	Experts bool `json:"experts,omitzero"`
}

// Layout is how a run spreads over its ranks.
type Layout struct {
	// The sizes of the mesh's axes, which multiply to the number of ranks.
	Replicate int `json:"dp_replicate_size"`
	Shard     int `json:"dp_shard_size"`
	Expert    int `json:"expert_parallel_size"`
	Tensor    int `json:"tensor_parallel_size"`
	// Stage is ZeRO's: the ranks along Shard and Expert split the optimizer's state from 1, gradients from 2 and weights at 3.
	Stage int `json:"zero_stage"`
}

// Explain describes the compiled program.
func (f Forecast) Explain() string { return f.program.Explain() }

// Memory gives the bytes that a process holds while it trains, by kind.
type Memory struct {
	Weights int64 `json:"weights_bytes"`
	// Gradients is their sum across micro-batches. With one micro-batch a step it is 0, and they are in Workspace.
	Gradients int64 `json:"gradients_bytes"`
	Optimizer int64 `json:"optimizer_bytes"`
	// Workspace holds the activations and all other temporaries of the largest micro-batch.
	Workspace int64 `json:"workspace_bytes"`
	// Sampling holds the cache, the temporaries and any copies of weights while a run generates text. It reuses the memory of
	// Workspace, so only the larger of the two counts.
	Sampling int64 `json:"sampling_bytes,omitzero"`
	// Data is the tokenised rows.
	Data int64 `json:"data_bytes"`
	// Process is the rest: code, the compiled program, and buffers for loading and saving.
	Process int64 `json:"process_bytes"`
}

// Total returns what all kinds take together.
func (m Memory) Total() int64 {
	return m.Weights + m.Gradients + m.Optimizer + max(m.Workspace, m.Sampling) + m.Data + m.Process
}

// Plan forecasts the run that cfg describes, on any number of ranks, without starting them. It tokenises the data and
// compiles the program, but neither reads nor downloads weights, and leaves output_dir alone. It warns if the run
// exceeds MaxMemory, or does not fit its GPUs, or has one rank and cannot fit on this machine; several may be meant for
// others.
func Plan(ctx context.Context, cfg *Config, options Options) (Forecast, error) {
	p, process, err := prepare(ctx, cfg, options, site.Alone(options.Ranks))
	if err != nil {
		return Forecast{}, err
	}
	f := forecast(p, process)
	f.Target = options.Target
	if f.Target != "" {
		f.Layouts, err = layoutsWithin(ctx, p, process, p.Device.Bytes)
		if err != nil {
			return Forecast{}, err
		}
	}
	refusal := p.CheckFit(ctx, process, f.Ranks == 1)
	if err := ctx.Err(); err != nil {
		return Forecast{}, err
	}
	if refusal != nil {
		p.Site.Warning(refusal.Error())
	}
	return f, nil
}

func forecast(p *plan.Plan, process plan.Footprint) Forecast {
	f := Forecast{
		Model: p.Config.BaseModel, Patterns: patterns(p.Model.Matches), Precision: p.Model.Params.Working().String(),
		DataSets: dataSets(p.Data), Rows: p.Data.Train.Len(), Packed: p.Config.SamplePacking,
		BatchSize: p.Training.RowsIn(p.Layout.Accumulation * p.Layout.DataRanks()),
		Steps:     p.Steps.Total, Epochs: p.Training.EpochAfter(p.Steps.Total - 1),
		Tokens: p.Training.Volume().Tokens, FLOPs: p.FLOPs(),
		Ranks: p.Mesh.Size(), Layout: Layout(p.Layout.Spread), BytesSent: p.BytesSent(),
		Threads: p.Site.Threads, Device: p.Device.String(), DeviceBytes: p.Device.Bytes,
		Kernels: p.Program.Kernels(), Attention: p.Program.Attention(),
		Memory: Memory(p.Memory(process)), program: p.Program,
		Generations: p.Config.Objective.GRPO.Generations,
	}
	f.Parameters, f.TrainableParameters = p.Model.Parameters()
	if p.Teacher != nil {
		f.Teacher = p.Teacher.Spec.BaseModel
		f.TeacherParameters, _ = p.Teacher.Parameters()
	}
	f.PeakBytes, f.OneProcessBytes = p.Peaks(process)
	for _, split := range p.Data.Splits()[1:] {
		f.ValidationRows += split.Rows.Len()
	}
	return f
}

func patterns(matches []freeze.Match) (patterns []Pattern) {
	for _, match := range matches {
		pattern := Pattern{Text: match.Pattern}
		for _, s := range match.Selected {
			pattern.Matches = append(pattern.Matches, matchOf(s))
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

func matchOf(s freeze.Selection) Match {
	shape, experts := s.Param.Shape(), s.Param.Experts()
	count := cmp.Or(experts, shape[0])
	rowsEach := shape[0] / count
	return Match{
		Tensor: s.Param.Name(), Start: s.Rows.Start / rowsEach, End: s.Rows.End / rowsEach, Rows: count,
		Elements: int64(s.Rows.End-s.Rows.Start) * int64(shape[1:].Len()), Experts: experts > 0,
	}
}
