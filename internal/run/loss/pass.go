package loss

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// A Pass is a micro-batch on its way through the model, in one graph. It implements [objective.Batch]. The graph gets only
// the inputs that the objective turns out to need.
type Pass struct {
	Loss
	// NeedsReference, NeedsKL and NeedsSnapshot say what a [Given] must have.
	NeedsReference, NeedsKL, NeedsSnapshot bool

	g      *graph.Graph
	shape  feed.Shape
	inputs map[string]input

	states, logProbs, scores graph.Value
	routes                   []family.Route
}

// Given is a micro-batch, with what the run knows about it.
type Given struct {
	*dataset.MicroBatch
	Reference *Reference
	KL        float64
	Snapshot  []float32 // the reference's log-probability of each label
}

type input struct {
	graph.Value
	fill func(Given) *tensor.Tensor
}

// In returns the pass of a graph, for micro-batches up to a size.
func (l Loss) In(g *graph.Graph, largest dataset.Counts) *Pass {
	return &Pass{Loss: l, g: g, shape: feed.ShapeFor(l.Objective, largest), inputs: map[string]input{}}
}

// Shape returns the dimensions of the pass.
func (p *Pass) Shape() feed.Shape { return p.shape }

// Tensors returns the values for the pass's inputs.
func (p *Pass) Tensors(given Given) engine.Tensors {
	tensors := engine.Tensors{}
	for name, in := range p.inputs {
		tensors[name] = in.fill(given)
	}
	return tensors
}

// input returns the one with that name, which the first call declares.
func (p *Pass) input(name string, dtype tensor.DType, fill func(Given) *tensor.Tensor, dims ...graph.Dim) graph.Value {
	if _, declared := p.inputs[name]; !declared {
		p.inputs[name] = input{p.g.BatchInput(name, dtype, dims...), fill}
	}
	return p.inputs[name].Value
}

func (p *Pass) ints(name string, dim graph.Dim, values func(Given) []int32) graph.Value {
	return p.input(name, tensor.Int32, func(b Given) *tensor.Tensor { return feed.Vector(values(b)...) }, dim)
}

func (p *Pass) floats(name string, dim graph.Dim, values func(Given) []float32) graph.Value {
	fill := func(b Given) *tensor.Tensor {
		v := values(b)
		return tensor.FromFloat32s(v, len(v))
	}
	return p.input(name, tensor.Float32, fill, dim)
}

// perRow returns an input that has a number for each row.
func (p *Pass) perRow(name string, value func(Given, dataset.RowFacts) float32) graph.Value {
	return p.floats(name, p.shape.Rows, func(b Given) (values []float32) {
		for _, row := range b.Rows {
			values = append(values, value(b, row))
		}
		return values
	})
}

func (p *Pass) ids() graph.Value {
	return p.ints(feed.IDs, p.shape.Tokens, func(b Given) []int32 { return b.IDs })
}

func (p *Pass) positions() graph.Value {
	return p.ints(feed.Positions, p.shape.Tokens, func(b Given) []int32 { return b.Positions })
}

func (p *Pass) labelAt() graph.Value {
	return p.ints(feed.LabelAt, p.shape.Labels, func(b Given) []int32 { return b.LabelAt })
}

func (p *Pass) labels() graph.Value {
	return p.ints(feed.Labels, p.shape.Labels, func(b Given) []int32 { return b.Labels })
}

func (p *Pass) rowOf() graph.Value {
	return p.ints("row_of", p.shape.Labels, func(b Given) []int32 { return b.RowOf })
}

func (p *Pass) forks() family.Forks {
	if !p.shape.Forks {
		return family.Forks{}
	}
	return family.Forks{
		Spread:      p.ints("spread", p.shape.Whole, func(b Given) []int32 { return b.Spread }),
		Fold:        p.ints("fold", p.shape.Tokens, func(b Given) []int32 { return b.Fold }),
		InAttention: p.ForksInAttention,
	}
}

// Train gives the model the random keys of its dropout, unless the objective wants none. It comes before all else.
func (p *Pass) Train() {
	if !p.NoDropout {
		p.Model.Params.Train(p.ints("keys", p.shape.Tokens, func(b Given) []int32 { return b.Keys }))
	}
}

// forward returns the states that the model's head reads.
func (p *Pass) forward() graph.Value {
	if p.states == (graph.Value{}) {
		p.states, p.routes = p.Model.ForwardForks(p.ids(), p.positions(), p.forks())
	}
	return p.states
}

// parts returns those that have labels.
func (p *Pass) parts() objective.Part {
	parts := objective.Chosen
	if p.shape.Pairs {
		parts |= objective.Rejected
	}
	if p.ScorePrompts {
		parts |= objective.Prompt
	}
	return parts
}

func (p *Pass) checkPart(method string, part objective.Part) {
	if part == 0 || part&^p.parts() != 0 {
		p.g.Failf(method, "these rows have no labels in that part; Rejected needs Pairs, and Prompt needs ScorePrompts")
	}
}

// LogProbs implements objective.Batch.
func (p *Pass) LogProbs() graph.Value {
	p.checkPredicts("LogProbs")
	if p.logProbs == (graph.Value{}) {
		p.logProbs = p.logProbsOf(p.forward())
	}
	return p.logProbs
}

func (p *Pass) logProbsOf(states graph.Value) graph.Value {
	if !p.isTempered() {
		return graph.Neg(p.Model.LossesOf(states, p.labelAt(), p.labels()))
	}
	p.checkTemperature("LogProbs", p.Temperature)
	column := graph.Reshape(p.labels(), p.shape.Labels, graph.Fixed(1))
	logProbs, _ := graph.LinearLogProbs(p.Model.LogitsAt(states, p.labelAt()), column, p.labels(), p.Temperature)
	return graph.Reshape(logProbs, p.shape.Labels)
}

func (p *Pass) isTempered() bool { return p.Temperature != 0 && p.Temperature != 1 }

// ByRow implements objective.Batch.
func (p *Pass) ByRow(x graph.Value, part objective.Part) graph.Value {
	p.Lengths(part) // only an input can tell the number of rows
	if part != p.parts() {
		isIn := p.floats(fmt.Sprint("in_part.", part), p.shape.Labels, func(b Given) []float32 {
			mask := make([]float32, len(b.Parts))
			for i, own := range b.Parts {
				mask[i] = float32(own & part) // any number but 0 selects
			}
			return mask
		})
		x = graph.Select(isIn, x, graph.ZerosLike(x))
	}
	return graph.Scatter(x, p.rowOf(), p.shape.Rows)
}

// ByLabel implements objective.Batch.
func (p *Pass) ByLabel(x graph.Value) graph.Value { return graph.Gather(x, p.rowOf()) }

// Lengths implements objective.Batch.
func (p *Pass) Lengths(part objective.Part) graph.Value {
	p.checkPart("Lengths", part)
	return p.floats(fmt.Sprint("lengths.", part), p.shape.Rows, func(b Given) []float32 {
		lengths := make([]float32, len(b.Rows))
		for i, own := range b.Parts {
			if own&part != 0 {
				lengths[b.RowOf[i]]++
			}
		}
		return lengths
	})
}

// Column implements objective.Batch.
func (p *Pass) Column(name string) graph.Value {
	columns := dataset.ColumnsOf(p.Rows, p.Columns)
	if p.Rows == objective.Prompts {
		columns = SampledColumns
	}
	i := slices.Index(columns, name)
	if i < 0 && p.Rows == objective.Prompts {
		p.g.Failf("Column", "answers to Prompts have only the columns %q; read %q in a reward", columns, name)
	} else if i < 0 {
		p.g.Failf("Column", "%q is not among the objective's Columns; add it there", name)
	}
	return p.perRow("column."+name, func(_ Given, row dataset.RowFacts) float32 { return row.Values[i] })
}

// Answers lists the parts that are a document's answer, in the order of [dataset.RowFacts].
func (p *Pass) Answers() []objective.Part {
	if p.shape.Pairs {
		return []objective.Part{objective.Chosen, objective.Rejected}
	}
	return []objective.Part{objective.Answer}
}

// Reference implements objective.Batch.
func (p *Pass) Reference(answer objective.Part) graph.Value {
	p.checkPredicts("Reference")
	if p.Rows == objective.Prompts {
		p.g.Failf("Reference", "the answers to Prompts are not known before the run; use ReferenceLogProbs")
	}
	i := slices.Index(p.Answers(), answer)
	if i < 0 {
		p.g.Failf("Reference", "the part must be Chosen or, for Pairs, Rejected")
	}
	p.NeedsReference = true
	return p.perRow(fmt.Sprint("reference.", answer), func(b Given, row dataset.RowFacts) float32 {
		return b.Reference.Score(row.Answers[i])
	})
}

// KL implements objective.Batch.
func (p *Pass) KL() graph.Value {
	if p.Rows != objective.Verdicts {
		p.g.Failf("KL", "it needs rows that are Verdicts")
		return p.g.Scalar(0)
	}
	p.NeedsReference, p.NeedsKL = true, true
	return p.input("kl", tensor.Float32, func(b Given) *tensor.Tensor { return tensor.Scalar(float32(b.KL)) })
}
