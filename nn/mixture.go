package nn

import (
	"slices"

	"github.com/shoal/shoal/graph"
)

// MixtureOptions describes a Mixture.
type MixtureOptions struct {
	// There are Count experts. Each maps Width inputs to Inner activations, and those to Width outputs.
	Count, Width, Inner int
	// Gated gives each expert two projections of its input, gate and up, in place of one.
	Gated bool
	Bias  bool
	// ScaleInput applies a routing weight to the expert's input, as Llama 4 does, and not to its output.
	ScaleInput bool
	// Init is the distribution of the weights. Biases start at 0.
	Init Init
	// Activate works element by element on values [tokens k Inner]. Unless Gated, it gets gate alone.
	Activate func(gate, up graph.Value) graph.Value
}

// Mixture is a set of small MLPs, the experts, of which each token visits a few. It drops no token.
type Mixture struct {
	Up, Down *Experts

	name    string
	options MixtureOptions
	params  []*Param
	spread  spread
}

// Mixture adds the parameters name.gate_up_proj, or name.up_proj if the experts are not Gated, and name.down_proj. With
// Bias, each has a second one whose name ends in _bias. In gate_up_proj, an expert's gate rows come before its up rows.
func (ps *Params) Mixture(name string, options MixtureOptions) *Mixture {
	m := &Mixture{name: name, options: options}
	if options.Gated {
		m.Up = m.addExperts(ps, name+".gate_up_proj", options.Width, 2*options.Inner)
	} else {
		m.Up = m.addExperts(ps, name+".up_proj", options.Width, options.Inner)
	}
	m.Down = m.addExperts(ps, name+".down_proj", options.Inner, options.Width)
	ps.mixtures = append(ps.mixtures, m)
	return m
}

// Mixtures returns the model's Mixture layers, in the order of their creation.
func (ps *Params) Mixtures() []*Mixture { return slices.Clone(ps.mixtures) }

// Count returns the number of experts.
func (m *Mixture) Count() int { return m.options.Count }

// Forward maps x [tokens width] to the weighted sum of what the chosen experts make of it, [tokens width]. The int32 ids
// [tokens k] choose the experts, and weights [tokens k] weigh them.
func (m *Mixture) Forward(x, ids, weights graph.Value) graph.Value {
	ps, tokens := m.Up.Weight.owner, x.Dim(0)
	x = m.spread.dispatch(graph.Cast(x, ps.working))
	weights = m.spread.dispatch(weights)
	ids = m.spread.localIDs(ids, m.options.Count)
	weights = graph.Cast(graph.Reshape(weights, ids.Dim(0), ids.Dim(1), graph.Fixed(1)), ps.working)
	return m.spread.place(graph.Combine(m.apply(x, ids, weights), tokens, m.spread...), ps.between)
}

// apply runs the experts that this rank holds. The projections are linear, so a routing weight can move to their narrow
// side, and nothing as large as [tokens k width] is ever made.
func (m *Mixture) apply(x, ids, weights graph.Value) graph.Value {
	ones := graph.Broadcast(graph.Cast(x.Graph().Scalar(1), x.DType()), weights.Dims()...)
	sections := m.sections()
	var gateAndUp [2]graph.Value
	for i, y := range m.Up.project(x, ids, sections...) {
		if m.options.ScaleInput {
			y = graph.Mul(y, weights)
		}
		gateAndUp[i] = m.Up.addBias(y, ones, ids, sections[i])
	}
	inner := m.options.Activate(gateAndUp[0], gateAndUp[1])
	if m.options.ScaleInput {
		weights = ones
	} else {
		inner = graph.Mul(inner, weights)
	}
	return m.Down.addBias(m.Down.project(inner, ids, graph.RoutedSum)[0], weights, ids, graph.RoutedSum)
}

// sections returns the products that give the gate, and then up if there is one.
func (m *Mixture) sections() (products []routedProduct) {
	for start := 0; start < m.Up.out; start += m.options.Inner {
		products = append(products, func(x, weights, ids graph.Value, experts int) graph.Value {
			return graph.RoutedSection(x, weights, ids, experts, graph.Range{Start: start, End: start + m.options.Inner})
		})
	}
	return products
}
