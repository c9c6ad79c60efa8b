package nn

import (
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// Experts is one projection of every expert of a [Mixture]. The experts' matrices lie one under another, so that
// freezing, quantizing and sharding see one plain matrix.
type Experts struct {
	// Weight is [experts*out in]. Bias is [experts*out], or nil.
	Weight, Bias *Param

	mixture *Mixture
	in, out int
	adapter *adapter
}

func (m *Mixture) addExperts(ps *Params, name string, in, out int) *Experts {
	e := &Experts{mixture: m, in: in, out: out}
	e.Weight = m.stack(ps, name, m.options.Init, out, in)
	if m.options.Bias {
		e.Bias = m.stack(ps, name+"_bias", Init{}, out)
	}
	return e
}

// stack adds a parameter in which each expert has the given rows.
func (m *Mixture) stack(ps *Params, name string, init Init, rows int, columns ...int) *Param {
	p := ps.New(name, init, append([]int{m.options.Count * rows}, columns...)...)
	p.experts, p.layout = m.options.Count, m.spread.layout()
	m.params = append(m.params, p)
	return p
}

// AllExperts returns both projections of each of the model's mixtures, in the order of their creation.
func (ps *Params) AllExperts() []*Experts {
	var all []*Experts
	for _, m := range ps.mixtures {
		all = append(all, m.Up, m.Down)
	}
	return all
}

// QuantizeExperts is [Params.Quantize] for the weights of the experts.
func (ps *Params) QuantizeExperts(format tensor.Quantization) {
	for _, e := range ps.AllExperts() {
		e.Weight.quantizeAs(format, false)
	}
}

// Name returns the name of the Weight.
func (e *Experts) Name() string { return e.Weight.name }

// AddLoRA gives each expert an adapter of its own, and returns the new parameters: name.lora_A.weight [experts*rank in] and
// name.lora_B.weight [experts*out rank]. They are stored as those of [Linear.AddLoRA] are. It panics if the options have
// Dropout, which PEFT does not define for experts.
func (e *Experts) AddLoRA(options LoRA) (a, b *Param) {
	if options.Dropout != 0 {
		panic("nn: the adapter of " + e.Name() + " cannot have dropout")
	}
	ps := e.Weight.owner
	e.Weight.unsettled()
	a = e.mixture.stack(ps, e.Name()+".lora_A.weight", Init{Uniform: 1 / math.Sqrt(float64(e.in))}, options.Rank, e.in)
	b = e.mixture.stack(ps, e.Name()+".lora_B.weight", Init{}, e.out, options.Rank)
	a.adapter, b.adapter = true, true
	e.adapter = &adapter{a: a, b: b, scale: options.Scale}
	return a, b
}

// A routedProduct is graph.RoutedMatMul, graph.RoutedSum, or one that gives a section of the outputs.
type routedProduct func(x, weights, ids graph.Value, experts int) graph.Value

// project multiplies x by the weights that ids choose, once for each of the products. An adapter is a second, narrow path,
// so no merged weight is made. The two paths are summed before they are rounded, and the compiler makes them one op.
func (e *Experts) project(x, ids graph.Value, products ...routedProduct) (outputs []graph.Value) {
	g, working, count := x.Graph(), x.DType(), e.mixture.Share()
	weight := e.own(e.Weight.Value(g))
	if e.adapter == nil {
		for _, product := range products {
			outputs = append(outputs, product(x, weight, ids, count))
		}
		return outputs
	}
	path := e.Weight.owner.adapterPath
	x, weight = graph.Cast(x, path), graph.Cast(weight, path)
	a, b := e.own(e.adapter.a.ValueAs(g, path)), e.own(e.adapter.b.ValueAs(g, path))
	thin := graph.Scale(graph.RoutedMatMul(x, a, ids, count), e.adapter.scale)
	for _, product := range products {
		outputs = append(outputs, graph.Cast(graph.Add(product(x, weight, ids, count), product(thin, b, ids, count)), working))
	}
	return outputs
}

// addBias adds the chosen biases to y, each times its factor [tokens k 1]. A bias is a weight with one input.
func (e *Experts) addBias(y, factors, ids graph.Value, product routedProduct) graph.Value {
	if e.Bias == nil {
		return y
	}
	bias := e.own(e.Bias.Value(y.Graph()))
	return graph.Add(y, product(factors, graph.Reshape(bias, bias.Dim(0), graph.Fixed(1)), ids, e.mixture.Share()))
}

// own returns this rank's experts of a parameter's value.
func (e *Experts) own(stack graph.Value) graph.Value { return graph.Own(stack, e.mixture.spread...) }
