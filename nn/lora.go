package nn

import (
	"math"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// LoRA describes a low-rank adapter, which adds Scale × B·A·dropout(x) to a Linear's output.
type LoRA struct {
	Rank int
	// Scale is alpha/Rank in the usual form, and alpha/√Rank in the rank-stabilised one.
	Scale   float64
	Dropout float64
}

// adapter is the parameters of a LoRA.
type adapter struct {
	a, b    *Param
	scale   float64
	dropout *Dropout
}

// AddLoRA adapts the layer, and returns the new parameters, which are named, shaped and
// initialised as in PEFT: name.lora_A.weight [rank in] and name.lora_B.weight [out rank]. They
// train, and they stay in float32, as does their path unless the model has NarrowAdapters.
// The layer's own are left as they are.
func (l *Linear) AddLoRA(options LoRA) (a, b *Param) {
	ps := l.Weight.owner
	l.Weight.unsettled()
	a, b = ps.addPair(l.name, l.in, l.out, options.Rank)
	b.sections = l.Weight.sections
	l.adapter = &adapter{a, b, options.Scale, ps.Dropout(l.name+".lora_dropout", options.Dropout)}
	l.layOut()
	return a, b
}

// AddLoRA adapts a small matrix [out in] that is no Linear's weight, such as a router's. The new parameters are those that
// [Linear.AddLoRA] would give a layer with this weight, and from then on the matrix's value includes their product. It panics
// if the parameter is anything but a plain matrix, or if the options have Dropout.
func (p *Param) AddLoRA(options LoRA) (a, b *Param) {
	if len(p.shape) != 2 || p.experts > 0 || len(p.sections) > 1 || options.Dropout != 0 {
		panic("nn: " + p.name + " cannot have this adapter, which needs a plain matrix and no dropout")
	}
	p.NeverQuantize()
	a, b = p.owner.addPair(strings.TrimSuffix(p.name, ".weight"), p.shape[1], p.shape[0], options.Rank)
	p.delta = &adapter{a: a, b: b, scale: options.Scale}
	return a, b
}

// addPair adds the two matrices of an adapter.
func (ps *Params) addPair(name string, in, out, rank int) (a, b *Param) {
	a = ps.New(name+".lora_A.weight", Init{Uniform: 1 / math.Sqrt(float64(in))}, rank, in)
	b = ps.New(name+".lora_B.weight", Init{}, out, rank)
	a.adapter, b.adapter = true, true
	return a, b
}

// addTo returns a float32 weight with the adapter merged in.
func (a *adapter) addTo(weight graph.Value) graph.Value {
	g := weight.Graph()
	return graph.Add(weight, graph.Scale(graph.MatMul(a.b.ValueAs(g, tensor.Float32), a.a.ValueAs(g, tensor.Float32)), a.scale))
}

// projection returns what computes each section of the adapted layer from its weight. In float32,
// the two products are summed before they are rounded, so the compiler makes them one GEMM.
func (a *adapter) projection(x graph.Value, multiply func(x, weight graph.Value) graph.Value) (
	project func(section int, weight graph.Value) graph.Value,
) {
	g, path := x.Graph(), a.a.owner.adapterPath
	wide := graph.Cast(x, path)
	thin := graph.Scale(graph.MatMulT(a.dropout.Forward(wide), a.a.ValueAs(g, path)), a.scale)
	bs := a.b.sectionValues(g, path)
	return func(section int, weight graph.Value) graph.Value {
		base := multiply(wide, graph.Cast(weight, path))
		return graph.Cast(graph.Add(base, graph.MatMulT(thin, bs[section])), x.DType())
	}
}
