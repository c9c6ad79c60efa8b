package loss

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/objective"
)

// SampledColumns are the values that each answer to a prompt has.
var SampledColumns = []string{objective.Advantage, objective.Span}

// SampledLogProbs implements objective.Batch.
func (p *Pass) SampledLogProbs() graph.Value {
	p.checkSampled("SampledLogProbs")
	return p.floats("sampled", p.shape.Labels, func(b Given) []float32 { return b.Sampled })
}

// ReferenceLogProbs implements objective.Batch.
func (p *Pass) ReferenceLogProbs() graph.Value {
	p.checkSampled("ReferenceLogProbs")
	p.NeedsSnapshot = true
	return p.floats("snapshot", p.shape.Labels, func(b Given) []float32 { return b.Snapshot })
}

func (p *Pass) checkSampled(method string) {
	if p.Rows != objective.Prompts {
		p.g.Failf(method, "it needs rows that are Prompts")
	}
}
