package train

import (
	"runtime/debug"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/data/dataset"
)

// Forecast says what a run will do and what it will take.
type Forecast struct {
	// Model is base_model, as the config gives it.
	Model      string `json:"model"`
	Parameters int64  `json:"parameters"`
	// TrainableParameters counts the elements that train. Like Parameters, it includes an adapter's.
	TrainableParameters int64 `json:"trainable_parameters"`
	// Patterns has an entry for each of unfrozen_parameters.
	Patterns []Pattern `json:"unfrozen_parameters,omitempty"`
	// Precision is the type of the activations: "float32" or "bfloat16".
	Precision string `json:"precision"`

	Rows int `json:"rows"`
	// ValidationRows includes those of the test sets.
	ValidationRows int `json:"validation_rows"`
	// BatchSize is the number of rows in a full step, over all ranks. If rows are Packed, it is their mean number.
	BatchSize int     `json:"batch_size"`
	Packed    bool    `json:"sample_packing"`
	Steps     int     `json:"steps"`
	Epochs    float64 `json:"epochs"`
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
	DeviceBytes int64 `json:"device_bytes,omitempty"`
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
}

// Layout is how a run spreads over its ranks.
type Layout struct {
	// The sizes of the mesh's axes, which multiply to the number of ranks.
	Replicate int `json:"dp_replicate_size"`
	Shard     int `json:"dp_shard_size"`
	Tensor    int `json:"tensor_parallel_size"`
	// Stage is ZeRO's: the ranks along Shard split the optimizer's state from 1, gradients from 2 and weights at 3.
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
	// Data is the tokenised rows.
	Data int64 `json:"data_bytes"`
	// Process is the rest: code, the compiled program, and buffers for loading and saving.
	Process int64 `json:"process_bytes"`
}

// Total returns the sum of all kinds.
func (m Memory) Total() int64 {
	return m.Weights + m.Gradients + m.Optimizer + m.Workspace + m.Data + m.Process
}

// onGPU returns the total of the kinds that a GPU holds.
func (m Memory) onGPU() int64 { return m.Total() - m.Data - m.Process }

// ofProcess returns the total for a process with that many ranks, which share the data and the program.
func (m Memory) ofProcess(ranks int) int64 {
	shared := m.Data + m.Process
	return shared + int64(ranks)*(m.Total()-shared)
}

// growthBytes allows for what a process gains after it is measured: buffers for loading and saving, the threads'
// stacks, and garbage between collections.
const growthBytes = 16 << 20

// mpiBytes allows for the MPI library and its buffers, which a process that plans for other processes has not loaded.
const mpiBytes = 24 << 20

// footprint is the memory of a process that has prepared a job and not yet started it.
type footprint struct {
	overhead int64 // what it holds now, besides the data
	peak     int64 // the most it held while it tokenised and compiled, or 0 if it had held more before
}

// measureProcess first hands the tokenizer and the compiler's garbage back to the system, so that neither adds to
// the memory of training.
func (j *job) measureProcess() footprint {
	debug.FreeOSMemory()
	resident, _ := host.ResidentMemory()
	if resident.Peak <= j.earlierPeak {
		resident.Peak = 0
	}
	return footprint{overhead: max(0, resident.Current-j.dataBytes()), peak: resident.Peak}
}

func (j *job) forecast(process footprint) Forecast {
	s, gs := j.sharding, j.graphs
	rows, tokens, labels := j.volume()
	meanOf := func(count int) map[graph.Dim]int {
		mean := func(total int64, bound graph.Dim) int {
			return min(int((total*int64(count)+rows/2)/rows), bound.Size())
		}
		return map[graph.Dim]int{
			gs.shape.tokens: mean(tokens, gs.shape.tokens), gs.shape.labels: mean(labels, gs.shape.labels),
		}
	}
	row := meanOf(1)
	flopsPerToken := float64(s.Tensor) * j.program.FLOPs(gs.microStep, row) / float64(row[gs.shape.tokens])
	sent := int64(s.Accumulation) * j.program.BytesSent(gs.microStep, meanOf(j.rowsIn(1)))
	if gs.update != gs.microStep {
		sent += j.program.BytesSent(gs.update, nil)
	}
	memory := j.memory(process.overhead + growthBytes)
	peak := max(memory.Total(), process.peak)
	if j.site.ranks > 1 {
		peak += mpiBytes
	}
	together := memory.ofProcess(j.mesh.Size())
	if j.device.memory > 0 {
		peak, together = memory.onGPU(), memory.ofProcess(0)
	}
	parameters, trainable := j.parameters()
	heldOut := 0
	for _, split := range j.splits()[1:] {
		heldOut += split.rows.Len()
	}
	return Forecast{
		Model: j.config.BaseModel, Parameters: parameters, TrainableParameters: trainable, Patterns: j.patterns(),
		Precision: j.model.Params.Working().String(),
		Rows:      j.dataset.Train.Len(), ValidationRows: heldOut,
		BatchSize: j.rowsIn(s.Accumulation * s.DataRanks()), Packed: j.config.SamplePacking,
		Steps: j.steps.Total, Epochs: j.batches.EpochAfter(j.steps.Total - 1),
		Tokens: tokens, FLOPs: flopsPerToken * float64(tokens),
		Ranks: j.mesh.Size(), Layout: Layout{s.Replicate, s.Shard, s.Tensor, s.Stage}, BytesSent: sent,
		Threads: j.options.Threads, Device: j.device.String(), Kernels: j.program.Kernels(),
		Target: j.options.Target, DeviceBytes: j.device.memory, Attention: j.program.Attention(),
		Memory: memory, PeakBytes: peak,
		OneProcessBytes: max(together, process.peak),
		program:         j.program,
	}
}

// volume adds up the sizes of all steps. It visits only those of an unfinished last epoch.
func (j *job) volume() (rows, tokens, labels int64) {
	add := func(c dataset.Counts, times int) {
		rows += int64(c.Rows) * int64(times)
		tokens += int64(c.Tokens) * int64(times)
		labels += int64(c.Labels) * int64(times)
	}
	epochs := j.steps.Total / j.steps.PerEpoch
	add(j.dataset.Train.Counts(), epochs)
	for step := epochs * j.steps.PerEpoch; step < j.steps.Total; step++ {
		add(j.batches.StepCounts(step), 1)
	}
	return rows, tokens, labels
}

func (j *job) parameters() (all, trainable int64) {
	for _, p := range j.model.Params.All() {
		all, trainable = all+int64(p.Shape().Len()), trainable+trainingElements(p)
	}
	return all, trainable
}

func (j *job) patterns() (patterns []Pattern) {
	for _, match := range j.model.matches {
		pattern := Pattern{Text: match.Pattern}
		for _, s := range match.Selected {
			shape := s.Param.Shape()
			elements := int64(length(s.Rows)) * int64(shape[1:].Len())
			pattern.Matches = append(pattern.Matches, Match{s.Param.Name(), s.Rows.Start, s.Rows.End, shape[0], elements})
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

func (j *job) memory(process int64) Memory {
	bytesOf := func(variables []*graph.Variable) (sum int64) {
		for _, v := range variables {
			sum += j.program.VariableBytes(v)
		}
		return sum
	}
	planned := j.program.Memory()
	m := Memory{
		Weights: bytesOf(j.graphs.weights) + bytesOf(j.graphs.frozen), Gradients: bytesOf(j.graphs.accumulators),
		Workspace: planned.Workspace, Data: j.dataBytes(), Process: process,
	}
	m.Optimizer = planned.Variables - m.Weights - m.Gradients
	return m
}
