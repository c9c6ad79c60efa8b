package loss

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/objective"
)

// Scores implements objective.Batch.
func (p *Pass) Scores() graph.Value {
	if !p.Model.Head.IsClassifier() {
		p.g.Failf("Scores", "the model is no classifier; set reward_model or process_reward_model")
		return p.LogProbs()
	}
	if p.scores == (graph.Value{}) {
		p.scores = p.Model.Scores(p.forward(), p.labelAt())
	}
	return p.scores
}

// Classes implements objective.Batch.
func (p *Pass) Classes() graph.Value {
	if p.Rows != objective.Steps {
		p.g.Failf("Classes", "it needs rows that are Steps")
	}
	return p.labels()
}

// checkPredicts fails a method that needs the model to predict tokens, if it is a classifier.
func (p *Pass) checkPredicts(method string) {
	if p.Model.Head.IsClassifier() {
		p.g.Failf(method, "the model is a classifier, and predicts no token; use Scores")
	}
}
