package loss

import (
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// impossible stands for the logarithm of 0. It is finite, so that its products with that probability are 0 and not NaN.
const impossible = -1e30

// Divergence implements objective.Batch.
func (p *Pass) Divergence(temperature float64) graph.Value {
	p.checkTemperature("Divergence", temperature)
	if p.Teacher == nil {
		p.g.Failf("Divergence", "the run has no teacher; set kd_trainer and kd_teacher_model")
		return p.LogProbs()
	}
	// The teacher goes first, so that its activations are gone before those of the student pile up.
	teacher := p.Teacher.LogitsAt(p.Teacher.Hidden(p.ids(), p.positions()), p.labelAt())
	student := p.Model.LogitsAt(p.forward(), p.labelAt())
	options := graph.DivergenceOptions{Temperature: temperature, Classes: p.Teacher.StoredTokens()}
	divergence, crossEntropy := graph.LinearDivergence(student, teacher, p.labels(), options)
	p.offerLogProbs(crossEntropy)
	return divergence
}

// TopLogProbs implements objective.Batch.
func (p *Pass) TopLogProbs(temperature float64) (teacher, model graph.Value) {
	p.checkTemperature("TopLogProbs", temperature)
	if p.Rows != objective.TopTokens {
		p.g.Failf("TopLogProbs", "it needs rows that are TopTokens")
	}
	ids, listed := p.topTokens()
	model, crossEntropy := graph.LinearLogProbs(p.Model.LogitsAt(p.forward(), p.labelAt()), ids, p.labels(), temperature)
	p.offerLogProbs(crossEntropy)
	floor := p.g.Scalar(impossible)
	teacher = normalize(graph.Maximum(graph.Scale(listed, 1/temperature), floor))
	return teacher, graph.Select(graph.Less(floor, listed), model, floor)
}

// topTokens returns the inputs [labels k] of the teacher's likeliest tokens. Shorter lists end with impossible ones.
func (p *Pass) topTokens() (ids, logProbs graph.Value) {
	k := p.shape.Top.Size()
	fillIDs := func(b Given) *tensor.Tensor {
		return tensor.FromInt32s(topTable(b, k, func(t dataset.TopToken) int32 { return t.ID }), len(b.Top), k)
	}
	fillLogProbs := func(b Given) *tensor.Tensor {
		return tensor.FromFloat32s(topTable(b, k, func(t dataset.TopToken) float32 { return t.LogProb }), len(b.Top), k)
	}
	ids = p.input("top_ids", tensor.Int32, fillIDs, p.shape.Labels, p.shape.Top)
	return ids, p.input("top_log_probs", tensor.Float32, fillLogProbs, p.shape.Labels, p.shape.Top)
}

// topTable lays a field of k tokens for each label end to end.
func topTable[T any](b Given, k int, field func(dataset.TopToken) T) []T {
	table := make([]T, 0, len(b.Top)*k)
	for _, tokens := range b.Top {
		for _, t := range tokens {
			table = append(table, field(t))
		}
		for range k - len(tokens) {
			table = append(table, field(dataset.TopToken{LogProb: impossible}))
		}
	}
	return table
}

// offerLogProbs saves LogProbs a pass over the logits, unless it has made one already.
func (p *Pass) offerLogProbs(crossEntropy graph.Value) {
	if p.logProbs == (graph.Value{}) && !p.isTempered() {
		p.logProbs = graph.Neg(crossEntropy)
	}
}

func (p *Pass) checkTemperature(method string, temperature float64) {
	if !(temperature > 0) || math.IsInf(temperature, 0) {
		p.g.Failf(method, "the temperature is %v; give a number above 0", temperature)
	}
}
