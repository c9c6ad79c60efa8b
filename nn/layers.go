package nn

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// LinearOptions adjusts a Linear layer.
type LinearOptions struct {
	// Init is the distribution of the weight. A bias starts at 0.
	Init Init
	Bias bool
	// Transposed stores the weight as [in out], as GPT-2 does, instead of [out in].
	Transposed bool
	// Sections, if set, are the sizes of parts of the output with meanings of their own, such
	// as a fused query, key and value. Each is stored and multiplied on its own, so that a
	// layout can split it without regard to the others.
	Sections []int
}

// Linear computes x·Wᵀ + b.
type Linear struct {
	Weight, Bias *Param // Bias may be nil

	name       string
	in, out    int
	transposed bool
	adapter    *adapter
	style      Style
	split      split
	boundary   boundary
}

// Linear adds the parameters name.weight and perhaps name.bias. It panics if the sections
// do not add up to the output.
func (ps *Params) Linear(name string, in, out int, options LinearOptions) *Linear {
	sections, rest := slices.Clone(options.Sections), out
	for _, size := range sections {
		rest -= size
	}
	if len(sections) > 0 && rest != 0 {
		panic("nn: the sections of " + name + " do not add up to its output")
	}
	l := &Linear{name: name, in: in, out: out, transposed: options.Transposed}
	if options.Transposed {
		l.Weight = ps.New(name+".weight", options.Init, in, out)
		l.Weight.sectionDim = 1
	} else {
		l.Weight = ps.New(name+".weight", options.Init, out, in)
	}
	l.Weight.sections = sections
	if options.Bias {
		l.Bias = ps.New(name+".bias", Init{}, out)
		l.Bias.sections = sections
	}
	ps.layers[name] = l
	ps.linears = append(ps.linears, l)
	return l
}

// Name returns the layer's name.
func (l *Linear) Name() string { return l.name }

// Transposed reports whether the weight is stored as [in out].
func (l *Linear) Transposed() bool { return l.transposed }

// Forward maps x [tokens in] to [tokens out].
func (l *Linear) Forward(x graph.Value) graph.Value {
	return graph.Concat(-1, l.ForwardSections(x)...)
}

// ForwardSections returns each section of the output on its own.
func (l *Linear) ForwardSections(x graph.Value) []graph.Value {
	multiply := graph.MatMulT
	if l.transposed && !l.Weight.flipped() {
		multiply = graph.MatMul
	}
	g, working := x.Graph(), l.Weight.owner.working
	x = l.boundary.in(graph.Cast(x, working))
	outputs := l.Weight.sectionValues(g, working)
	project := func(_ int, weight graph.Value) graph.Value { return multiply(x, weight) }
	if l.adapter != nil {
		project = l.adapter.projection(x, multiply)
	}
	for i, weight := range outputs {
		outputs[i] = l.boundary.out(project(i, weight))
	}
	if l.Bias != nil {
		for i, bias := range l.Bias.sectionValues(g, working) {
			outputs[i] = graph.Add(outputs[i], bias)
		}
	}
	return outputs
}

// Embedding is a table with a row for each id. It serves as a model's input, its head, or both.
type Embedding struct {
	Weight *Param
	// SoftCap, unless 0, squashes the logits of CrossEntropy; see graph.LogitOptions.
	SoftCap  float64
	boundary boundary
}

// Embedding adds the parameter name.weight.
func (ps *Params) Embedding(name string, rows, width int, init Init) *Embedding {
	e := &Embedding{Weight: ps.New(name+".weight", init, rows, width)}
	ps.layers[name] = e
	return e
}

// Forward maps int32 ids [tokens] to [tokens width].
func (e *Embedding) Forward(ids graph.Value) graph.Value {
	return e.boundary.out(graph.Gather(e.Weight.Value(ids.Graph()), ids))
}

// CrossEntropy scores each row of x [rows width] against every row of the table, and returns
// the float32 cross-entropy of each row's int32 label.
func (e *Embedding) CrossEntropy(x, labels graph.Value) graph.Value {
	return graph.LinearCrossEntropy(e.boundary.in(x), e.Weight.Value(x.Graph()), labels, graph.LogitOptions{SoftCap: e.SoftCap})
}

// Norm is RMSNorm or LayerNorm. Its parameters stay in float32.
type Norm struct {
	Weight, Bias *Param // Bias may be nil
	options      NormOptions
	boundary     boundary
}

// NormOptions adjusts a Norm, which is otherwise an RMSNorm.
type NormOptions struct {
	Epsilon float64
	// Offset scales by 1 + weight, as Gemma's norms do. The weight then starts at 0.
	Offset bool
	// Center subtracts the mean first, as LayerNorm does.
	Center bool
	// Groups, if above 1, is the number of equal parts of a row that are each normalised on their own.
	Groups int
}

// Norm adds the parameter name.weight, for a gain that starts at 1.
func (ps *Params) Norm(name string, width int, options NormOptions) *Norm {
	init := Init{Mean: 1}
	if options.Offset {
		init = Init{}
	}
	n := &Norm{Weight: ps.New(name+".weight", init, width), options: options}
	ps.layers[name] = n
	return n
}

// RMSNorm adds the parameter name.weight, which starts at 1.
func (ps *Params) RMSNorm(name string, width int, epsilon float64) *Norm {
	return ps.Norm(name, width, NormOptions{Epsilon: epsilon})
}

// OffsetRMSNorm is an RMSNorm that scales by 1 + weight, as Gemma's does. The weight starts at 0.
func (ps *Params) OffsetRMSNorm(name string, width int, epsilon float64) *Norm {
	return ps.Norm(name, width, NormOptions{Epsilon: epsilon, Offset: true})
}

// LayerNorm adds the parameters name.weight and name.bias, which start at 1 and 0.
func (ps *Params) LayerNorm(name string, width int, epsilon float64) *Norm {
	n := ps.Norm(name, width, NormOptions{Epsilon: epsilon, Center: true})
	n.Bias = ps.New(name+".bias", Init{}, width)
	return n
}

// Forward normalises each row of x.
func (n *Norm) Forward(x graph.Value) graph.Value {
	g, x := x.Graph(), n.boundary.in(x)
	gain := n.Weight.ValueAs(g, tensor.Float32)
	if n.options.Offset {
		gain = graph.Add(gain, g.Scalar(1))
	}
	if n.options.Groups <= 1 {
		return n.normalize(x, gain)
	}
	dims, size := x.Dims(), graph.Fixed(x.Dim(-1).Size()/n.options.Groups)
	groups := graph.Reshape(x, append(x.Dims()[:len(dims)-1], graph.Fixed(n.options.Groups), size)...)
	unit := graph.Reshape(n.normalize(groups, graph.Broadcast(g.Scalar(1), size)), dims...)
	return graph.Cast(graph.Mul(graph.Cast(unit, tensor.Float32), gain), x.DType())
}

func (n *Norm) normalize(x, gain graph.Value) graph.Value {
	switch {
	case n.Bias != nil:
		return graph.LayerNorm(x, gain, n.Bias.ValueAs(x.Graph(), tensor.Float32), n.options.Epsilon)
	case n.options.Center:
		return graph.LayerNorm(x, gain, graph.ZerosLike(gain), n.options.Epsilon)
	}
	return graph.RMSNorm(x, gain, n.options.Epsilon)
}
