package plan

import (
	"runtime/debug"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/step"
)

// Memory gives the bytes that a process holds for one rank, by kind. Package train documents each.
type Memory struct{ Weights, Gradients, Optimizer, Workspace, Sampling, Data, Process int64 }

// ofRank returns the total of the kinds that each rank has for itself, and that a GPU would hold.
func (m Memory) ofRank() int64 {
	return m.Weights + m.Gradients + m.Optimizer + max(m.Workspace, m.Sampling)
}

func (m Memory) whileTraining() Memory {
	m.Sampling = 0
	return m
}

func (m Memory) whileSampling() Memory {
	m.Workspace = 0
	return m
}

// ofProcess returns the total for a process with that many ranks, which share the data and the program.
func (m Memory) ofProcess(ranks int) int64 { return m.Data + m.Process + int64(ranks)*m.ofRank() }

// GrowthBytes allows for what a process gains after it is measured: buffers for loading and saving, the threads'
// stacks, and garbage between collections.
const GrowthBytes = 16 << 20

// mpiBytes allows for the MPI library and its buffers, which a process that plans for other processes has not loaded.
// Those measured take 13 to 19 MiB.
const mpiBytes = 24 << 20

// A Footprint is the memory of a process that has planned a run and not yet started it.
type Footprint struct {
	overhead int64 // what it holds now, besides the data
	peak     int64 // the most it held while it tokenised and compiled, or 0 if it had held more before
}

// Measure measures the process, which had held earlierPeak bytes before it made the plan. It first hands the garbage of
// the tokenizer and the compiler back to the system, so that neither adds to the memory of training.
func (p *Plan) Measure(earlierPeak int64) Footprint {
	debug.FreeOSMemory()
	resident, _ := host.ResidentMemory()
	if resident.Peak <= earlierPeak {
		resident.Peak = 0
	}
	return Footprint{overhead: max(0, resident.Current-p.dataBytes()), peak: resident.Peak}
}

// dataBytes returns the most memory that the rows and their schedules hold.
func (p *Plan) dataBytes() int64 {
	bytes := p.Data.Bytes + p.Training.Bytes()
	for _, f := range p.Evaluation {
		bytes += f.Bytes()
	}
	return bytes
}

// referenceBytes returns the most memory that the reference's scores will take.
func (p *Plan) referenceBytes() int64 {
	if !p.Graphs.NeedsReference() {
		return 0
	}
	var answers int64
	for _, f := range append([]*feed.Fixed{p.Fixed()}, p.Evaluation...) {
		answers += min(f.Volume().Rows, int64(f.Rows.Len())) * int64(p.Graphs.AnswersPerRow())
		if p.Graphs.NeedsKL() {
			answers += f.Volume().Rows
		}
	}
	return answers * loss.ReferenceBytes
}

// Memory adds up the program's variables by their roles.
func (p *Plan) Memory(process Footprint) Memory {
	bytesOf := func(role step.Role) (sum int64) {
		for _, v := range p.Graphs.Variables[role] {
			sum += p.Program.VariableBytes(v)
		}
		return sum
	}
	m := Memory{
		Weights: bytesOf(step.Weight) + bytesOf(step.Frozen), Gradients: bytesOf(step.Accumulator),
		Optimizer: bytesOf(step.Optimizer), Data: p.dataBytes() + p.referenceBytes(), Process: process.overhead + GrowthBytes,
	}
	planned := p.Program.Memory()
	padding := planned.Variables - m.ofRank() // between the variables
	m.Workspace = padding + planned.WithoutTransient
	if p.Samples() {
		m.Sampling = padding + planned.WithTransient
	}
	for _, j := range p.judges() {
		if models := j.Memory(); p.Device.Bytes > 0 {
			m.Weights += models.Variables + models.Workspace
		} else { // the ranks of a process share them
			m.Process += models.Variables + models.Workspace
		}
	}
	return m
}

// Peaks returns the most memory that a rank takes if it is a process of its own, or on its GPU, and the most that a
// process with all the ranks takes of the host's.
func (p *Plan) Peaks(process Footprint) (rank, together int64) {
	m := p.Memory(process)
	if p.Device.Bytes > 0 {
		return m.ofRank(), max(m.ofProcess(0), process.peak)
	}
	rank = max(m.ofProcess(1), process.peak)
	if p.Site.Ranks > 1 {
		rank += mpiBytes
	}
	return rank, max(m.ofProcess(p.Mesh.Size()), process.peak)
}

// FLOPs returns the work of all steps on all ranks, if each row is of the mean length.
func (p *Plan) FLOPs() float64 {
	row := p.meanLengths(1)
	perToken := float64(p.Layout.Tensor) * p.Program.FLOPs(p.Graphs.MicroStep, row) / float64(row[p.Graphs.Shape.Tokens])
	return perToken * float64(p.Training.Volume().Tokens)
}

// BytesSent returns what a rank sends to the others in a full step, if each row is of the mean length.
func (p *Plan) BytesSent() int64 {
	gs := p.Graphs
	sent := int64(p.Layout.Accumulation) * p.Program.BytesSent(gs.MicroStep, p.meanLengths(p.Training.RowsIn(1)))
	if gs.Update != gs.MicroStep {
		sent += p.Program.BytesSent(gs.Update, nil)
	}
	return sent
}

// meanLengths returns the lengths in a micro-batch of that many average rows.
func (p *Plan) meanLengths(count int) map[graph.Dim]int {
	all := p.Training.Volume()
	mean := func(total int64, bound graph.Dim) int {
		return min(int((total*int64(count)+all.Rows/2)/all.Rows), bound.Size())
	}
	shape := p.Graphs.Shape
	lengths := map[graph.Dim]int{
		shape.Tokens: mean(all.Tokens, shape.Tokens), shape.Labels: mean(all.Labels, shape.Labels),
		shape.Rows: mean(all.Rows, shape.Rows),
	}
	if shape.Forks {
		lengths[shape.Whole] = mean(all.Whole, shape.Whole)
	}
	return lengths
}
