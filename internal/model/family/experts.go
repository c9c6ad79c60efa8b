package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// experts sends each token through the few of its MLPs that a router picks.
type experts struct {
	router  *router
	before  chain // what the experts read goes through this, and what the router reads does not
	mixture *nn.Mixture
}

// Forward implements mixer.
func (e *experts) Forward(p *pass, x graph.Value) graph.Value {
	ids, weights := e.router.route(p, x)
	return e.mixture.Forward(e.before.Forward(p, x), ids, weights)
}

// expertsConfig describes a model's routed experts.
type expertsConfig struct {
	routing
	inner       int
	sharedInner int  // of the MLP that every token passes beside them, or 0
	latentWidth int  // the width that they work in, if it is not the model's
	biased      bool // the router and the experts have biases
	scaleInput  bool // an expert's weight multiplies its input, and not its output
	// activate replaces the MLP's activation and gate.
	activate func(gate, up graph.Value) graph.Value
}

// readCounts replaces the default numbers of experts. The count goes by any of the names.
func (e *expertsConfig) readCounts(f *fields, chosenField string, countFields ...string) {
	countField := f.spelling(countFields...)
	e.count = f.size(countField, e.count, maxExperts)
	e.chosen = f.size(chosenField, e.chosen, maxExperts)
	if e.chosen > e.count {
		f.conflictf(chosenField, "(%d) must not be above %s (%d)", e.chosen, countField, e.count)
		e.chosen = e.count
	}
}

// readGrouped reads DeepSeek's routing, whose defaults e holds.
func (e *expertsConfig) readGrouped(f *fields) {
	e.readCounts(f, "num_experts_per_tok", "num_local_experts", "n_routed_experts")
	e.inner = f.size("moe_intermediate_size", e.inner, maxInner)
	e.sigmoid, e.floor = true, 1e-20
	e.normalize = f.flag("norm_topk_prob", true)
	e.factor = f.positive("routed_scaling_factor", e.factor)
	e.groups = f.size("n_group", e.groups, maxExperts)
	e.keptGroups = f.size("topk_group", e.keptGroups, maxExperts)
	f.checkMultiple("n_routed_experts", e.count, "n_group", e.groups)
	switch size := e.count / e.groups; {
	case size < 2:
		f.conflictf("n_group", "(%d) must leave at least two of the %d experts in each group", e.groups, e.count)
	case e.keptGroups > e.groups:
		f.conflictf("topk_group", "(%d) must not be above n_group (%d)", e.keptGroups, e.groups)
	case e.keptGroups*size < e.chosen:
		f.conflictf("topk_group", "(%d) keeps %d experts, which is fewer than num_experts_per_tok (%d)",
			e.keptGroups, e.keptGroups*size, e.chosen)
	}
	ignoreBalance(f)
}

const balanceField = "output_router_logits"

// readBalance turns the balancing loss on, if the config asks for it.
func (m *Model) readBalance(f *fields, coefficient float64) {
	coefficient = f.nonNegative("router_aux_loss_coef", coefficient)
	if f.flag(balanceField, false) {
		m.Balance = coefficient
	}
}

// ignoreBalance serves the families that transformers has no balancing loss for.
func ignoreBalance(f *fields) {
	f.allow("router_aux_loss_coef")
	if f.flag(balanceField, false) {
		f.noticef(balanceField, "has no effect, because this architecture has no balancing loss in transformers either")
	}
}

// sparse builds a module that holds a router and its experts.
func (b layerBuilder) sparse(name string) *experts {
	b = b.in(name)
	mixture := b.mixture(b.width)
	return &experts{router: b.router(b.experts), mixture: mixture}
}

// mixture builds the experts, which map rows of that width.
func (b layerBuilder) mixture(width int) *nn.Mixture {
	e := b.experts
	b.model.Experts, b.model.ExpertLayers = e.count, append(b.model.ExpertLayers, b.index)
	options := nn.MixtureOptions{
		Count: e.count, Width: width, Inner: e.inner, Gated: !b.ungated, Bias: e.biased, ScaleInput: e.scaleInput,
		Init: b.init, Activate: e.activate,
	}
	if options.Activate == nil {
		options.Activate = func(gate, up graph.Value) graph.Value {
			if b.ungated {
				return b.activation.apply(gate)
			}
			return graph.Mul(b.activation.apply(gate), up)
		}
	}
	return b.model.Params.Mixture(b.name("experts"), options)
}

// sparseWithShared builds routed experts, and beside them an MLP that every token passes.
func (b layerBuilder) sparseWithShared(sharedName string) mixer {
	routed := b.sparse("mlp")
	if b.experts.sharedInner == 0 {
		return routed
	}
	return beside{routed, b.in("mlp").mlp(sharedName, b.experts.sharedInner)}
}

// feedWhere builds experts in the layers that pass a test, and an MLP in the others.
func (c *decoderConfig) feedWhere(isSparse func(layer int) bool, sparse func(b layerBuilder) mixer) {
	c.feed = func(b layerBuilder) mixer {
		if isSparse(b.index) {
			return sparse(b)
		}
		return b.mlp("mlp", b.inner)
	}
}

// feedExperts builds routed experts, and nothing beside them.
func feedExperts(b layerBuilder) mixer { return b.sparse("mlp") }

// from holds for the layers from the given one on.
func from(first int) func(layer int) bool { return func(layer int) bool { return layer >= first } }

// gated scales a mixer's result by the sigmoid of a projection of its input.
func gated(m mixer, gate *nn.Linear) mixer {
	return step(func(p *pass, x graph.Value) graph.Value {
		return graph.Mul(m.Forward(p, x), graph.Sigmoid(gate.Forward(x)))
	})
}

// jitter multiplies each element by a number within that distance of 1, while the model trains.
func (b layerBuilder) jitter(distance float64) mixer {
	if distance == 0 {
		return nil
	}
	random := b.model.dropout(b.name("jitter"), distance)
	return plain(func(x graph.Value) graph.Value {
		keys := random.InAttention(x.Graph()).Keys
		if keys == (graph.Value{}) {
			return x
		}
		draws := wide(graph.Hash(spread(keys), x.Graph().Iota(x.Dim(1)))) // uniform over all of int32
		return weigh(x, shift(scale(draws, distance*0x1p-31), 1))
	})
}
