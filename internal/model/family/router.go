package family

import (
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// A Route is where one layer's router sent the tokens.
type Route struct {
	Chances graph.Value // the softmax of the logits, float32 [tokens experts]
	IDs     graph.Value // int32 [tokens chosen]
}

// routing is the rule by which a router's logits choose experts and weigh them.
type routing struct {
	count, chosen int
	// sigmoid scores each expert on its own, where otherwise a softmax scores them together.
	sigmoid bool
	// With more than one group, experts come from the groups whose two best score highest.
	groups, keptGroups int
	// normalize divides the weights by their sum, which with sigmoid has floor added to it. factor then multiplies them.
	normalize     bool
	floor, factor float64
}

// A router picks experts for each token.
type router struct {
	routing
	logits mixer
	// preference, which may be nil, is added to the scores for choosing only.
	preference *nn.Param
	// gains, which may be nil, multiplies each expert's weight.
	gains *nn.Param
}

// route returns the chosen experts and their float32 weights, both [tokens chosen].
func (r *router) route(p *pass, x graph.Value) (ids, weights graph.Value) {
	logits := wide(r.logits.Forward(p, x))
	ids = graph.TopK(r.standing(graph.Detach(logits)), r.chosen)
	p.routes = append(p.routes, Route{share(logits, logits), ids})
	weights = r.weigh(logits, graph.Pick(logits, ids))
	if r.gains != nil {
		weights = graph.Mul(weights, graph.Gather(r.gains.ValueAs(x.Graph(), tensor.Float32), ids))
	}
	return ids, weights
}

func (r *router) weigh(logits, picked graph.Value) graph.Value {
	switch {
	case r.sigmoid:
		weights := graph.Sigmoid(picked)
		if r.normalize {
			weights = graph.Div(weights, shift(spread(graph.Sum(weights, 1)), r.floor))
		}
		return scale(weights, r.factor)
	case r.normalize: // the other experts cancel out
		return share(picked, picked)
	}
	return share(picked, logits)
}

// share returns the softmax of some of the logits among all of them.
func share(some, all graph.Value) graph.Value {
	largest := spread(graph.Max(graph.Detach(all), 1))
	sum := graph.Sum(graph.Exp(graph.Sub(all, largest)), 1)
	// A quotient's gradient would read the result, which gradient checkpointing would then keep for every layer.
	return graph.Mul(graph.Exp(graph.Sub(some, largest)), spread(graph.Div(all.Graph().Scalar(1), sum)))
}

// standing returns the numbers whose order decides which experts are chosen.
func (r *router) standing(logits graph.Value) graph.Value {
	if r.preference == nil {
		return logits
	}
	g := logits.Graph()
	scores := graph.Add(graph.Sigmoid(logits), r.preference.ValueAs(g, tensor.Float32))
	if r.keptGroups == r.groups {
		return scores
	}
	grouped := splitHeads(scores, r.count/r.groups)
	best := graph.TopK(sumOfTwoBest(grouped), r.keptGroups)
	kept := graph.Sum(graph.Equal(column(best), wide(g.Iota(grouped.Dim(1)))), 1)
	return joinHeads(graph.Select(spread(kept), grouped, g.Scalar(math.Inf(-1))))
}

// sumOfTwoBest maps [tokens groups size] to [tokens groups].
func sumOfTwoBest(x graph.Value) graph.Value {
	g, best := x.Graph(), graph.Max(x, 2)
	isBest := graph.Equal(x, spread(best))
	next := graph.Max(graph.Select(isBest, g.Scalar(math.Inf(-1)), x), 2)
	tied := graph.Less(g.Scalar(1), graph.Sum(isBest, 2))
	return graph.Add(best, graph.Select(tied, best, next))
}

// routerLogits is a router's projection. It is no Linear, because transformers' is none: it is never quantized, and LoRA's
// target_modules do not name it.
type routerLogits struct {
	weight, bias *nn.Param // bias may be nil
	dtype        tensor.DType
}

// Forward implements mixer.
func (r routerLogits) Forward(_ *pass, x graph.Value) graph.Value {
	logits := graph.MatMulT(graph.Cast(x, r.dtype), r.weight.ValueAs(x.Graph(), r.dtype))
	if r.bias == nil {
		return logits
	}
	return graph.Add(logits, r.bias.ValueAs(x.Graph(), r.dtype))
}

// router builds the module that a mixture's layer calls gate.
func (b layerBuilder) router(e expertsConfig) *router {
	b = b.in("gate")
	ps := b.model.Params
	logits := routerLogits{weight: ps.New(b.name("weight"), b.init, e.count, b.width), dtype: ps.Working()}
	r := &router{routing: e.routing}
	if e.biased {
		logits.bias = ps.New(b.name("bias"), b.init, e.count)
	}
	if e.groups > 0 { // DeepSeek's form, which transformers computes in float32
		logits.dtype = tensor.Float32
		r.preference = ps.Buffer(b.name("e_score_correction_bias"), nn.Init{}, e.count)
	}
	r.logits = logits
	return r
}
