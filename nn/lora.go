package nn

import (
	"math"

	"github.com/shoal/shoal/graph"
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
	a = ps.New(l.name+".lora_A.weight", Init{Uniform: 1 / math.Sqrt(float64(l.in))}, options.Rank, l.in)
	b = ps.New(l.name+".lora_B.weight", Init{}, l.out, options.Rank)
	a.adapter, b.adapter, b.sections = true, true, l.Weight.sections
	l.adapter = &adapter{a, b, options.Scale, ps.Dropout(l.name+".lora_dropout", options.Dropout)}
	l.layOut()
	return a, b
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
