package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// A chain applies its mixers one after another. It skips any that is nil.
type chain []mixer

// Forward implements mixer.
func (c chain) Forward(p *pass, x graph.Value) graph.Value {
	for _, m := range c {
		if m != nil {
			x = m.Forward(p, x)
		}
	}
	return x
}

// A branch is a chain whose result is added to its input.
type branch []mixer

// Forward implements mixer.
func (b branch) Forward(p *pass, x graph.Value) graph.Value {
	return graph.Add(x, chain(b).Forward(p, x))
}

// beside gives the same input to each of its mixers, and adds their results.
type beside []mixer

// Forward implements mixer.
func (b beside) Forward(p *pass, x graph.Value) graph.Value {
	sum := b[0].Forward(p, x)
	for _, m := range b[1:] {
		sum = graph.Add(sum, m.Forward(p, x))
	}
	return sum
}

// step is a function as a mixer.
type step func(p *pass, x graph.Value) graph.Value

// Forward implements mixer.
func (s step) Forward(p *pass, x graph.Value) graph.Value { return s(p, x) }

// plain makes a mixer of a function that needs nothing of the pass, such as a norm's Forward.
func plain(f func(graph.Value) graph.Value) mixer {
	return step(func(_ *pass, x graph.Value) graph.Value { return f(x) })
}

// times multiplies by a constant.
type times float64

// Forward implements mixer.
func (t times) Forward(_ *pass, x graph.Value) graph.Value { return scale(x, float64(t)) }

// fixedNorm is an RMSNorm over the last dimension, with a gain that is not learnt.
type fixedNorm struct{ epsilon, gain float64 }

// Forward implements mixer.
func (n fixedNorm) Forward(_ *pass, x graph.Value) graph.Value {
	return graph.RMSNorm(x, graph.Broadcast(x.Graph().Scalar(n.gain), x.Dim(-1)), n.epsilon)
}

// scale multiplies x by a factor, and adds nothing to the graph for 1.
func scale(x graph.Value, factor float64) graph.Value {
	if factor == 1 {
		return x
	}
	return graph.Scale(x, factor)
}

// shift adds a constant to x.
func shift(x graph.Value, addend float64) graph.Value { return graph.Add(x, x.Graph().Scalar(addend)) }

// clamp keeps x within two bounds.
func clamp(x graph.Value, low, high float64) graph.Value {
	g := x.Graph()
	return graph.Minimum(graph.Maximum(x, g.Scalar(low)), g.Scalar(high))
}

// wide returns x as float32.
func wide(x graph.Value) graph.Value { return graph.Cast(x, tensor.Float32) }

// weigh multiplies x by factors of any float type, and keeps the type of x.
func weigh(x, factors graph.Value) graph.Value {
	return graph.Cast(graph.Mul(wide(x), wide(factors)), x.DType())
}

// spread gives x a last dimension of size 1, along which it then broadcasts.
func spread(x graph.Value) graph.Value { return graph.Reshape(x, append(x.Dims(), graph.Fixed(1))...) }

// column turns int32 [tokens] into float32 [tokens 1].
func column(x graph.Value) graph.Value { return spread(wide(x)) }

// splitHeads turns [tokens heads×size] into [tokens heads size].
func splitHeads(x graph.Value, size int) graph.Value {
	return graph.Reshape(x, x.Dim(0), graph.Fixed(x.Dim(1).Size()/size), graph.Fixed(size))
}

// joinHeads undoes splitHeads.
func joinHeads(x graph.Value) graph.Value {
	return graph.Reshape(x, x.Dim(0), graph.Fixed(x.Dim(1).Size()*x.Dim(2).Size()))
}

// partition returns consecutive parts of a dimension of x, of the given sizes.
func partition(x graph.Value, dim int, sizes ...int) []graph.Value {
	if len(sizes) == 1 {
		return []graph.Value{x}
	}
	parts, start := make([]graph.Value, len(sizes)), 0
	for i, size := range sizes {
		parts[i] = graph.Slice(x, dim, start, start+size)
		start += size
	}
	return parts
}

func total(sizes ...int) (sum int) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}
