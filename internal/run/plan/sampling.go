package plan

import "github.com/shoal/shoal/internal/infer"

// Samples reports whether the run generates text.
func (p *Plan) Samples() bool { return p.Sampling != infer.Limits{} }

// addSampling adds the graphs that serve all the needs. A need has the longest prompt and answer together, and the most answers
// that a data rank asks for in one call. It is zero if that part of the run does not sample.
func (p *Plan) addSampling(needs ...infer.Limits) {
	for _, need := range needs {
		p.Sampling.Context = max(p.Sampling.Context, need.Context)
		p.Sampling.Sequences = max(p.Sampling.Sequences, need.Sequences)
	}
}
