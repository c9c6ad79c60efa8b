package loss

import (
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// extremes is a batch whose answers are one label each, with every combination of some log-probabilities.
type extremes struct {
	objective.Batch
	chosen, rejected graph.Value
}

func newExtremes(g *graph.Graph) extremes {
	logProbs := []float32{0, -1e-9, -1, -200, -1e4, -1e9}
	var chosen, rejected []float32
	for _, a := range logProbs {
		for _, b := range logProbs {
			chosen, rejected = append(chosen, a), append(rejected, b)
		}
	}
	vector := func(values []float32) graph.Value { return g.Constant(tensor.FromFloat32s(values, len(values))) }
	return extremes{chosen: vector(chosen), rejected: vector(rejected)}
}

func (e extremes) LogProbs() graph.Value { return e.chosen }

func (e extremes) ByRow(_ graph.Value, part objective.Part) graph.Value {
	if part == objective.Rejected {
		return e.rejected
	}
	return e.chosen
}

func (e extremes) Lengths(objective.Part) graph.Value   { return ones(e.chosen) }
func (e extremes) Reference(objective.Part) graph.Value { return graph.Scale(ones(e.chosen), -5000) }
func (e extremes) KL() graph.Value                      { return e.chosen.Graph().Scalar(0) }
func (e extremes) Column(string) graph.Value            { return graph.Less(e.chosen, e.rejected) }

func TestPreferenceLossesAndTheirGradientsAreFiniteAtAnyMargin(t *testing.T) {
	usual := config.Objective{Beta: 1, LabelSmoothing: 0.1, ORPOAlpha: 1, DesirableWeight: 1, UndesirableWeight: 1}
	objectives := map[string]objective.Objective{"orpo": orpo(usual), "simpo": simpo(usual), "kto": kto(usual)}
	for _, name := range config.PairLosses {
		usual.Losses, usual.LossWeights = []string{name}, []float64{1}
		objectives[name] = dpo(usual)
	}
	g := graph.New("extremes")
	b := newExtremes(g)
	for name, o := range objectives {
		losses := o.Means(b)[objective.Loss].Of
		grads := graph.Grad(graph.Sum(losses), b.chosen, b.rejected)
		g.Output(name, graph.Concat(0, losses, grads[0], grads[1]))
	}
	outputs := outputsOf(t, g)
	for name := range objectives {
		for i, x := range outputs[name].Float32s() {
			if !arith.IsFinite(float64(x)) {
				t.Errorf("%s: element %d of the losses and their gradients is %v", name, i, x)
			}
		}
	}
}
