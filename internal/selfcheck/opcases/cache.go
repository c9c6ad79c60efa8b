package opcases

import (
	"math/rand/v2"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/tensor"
)

// sequences places three tokens in a cache of five pages of two tokens, or of five slots.
type sequences struct{ positions, pages, slots *tensor.Tensor }

var (
	oneSequence    = sequences{Ints(2, 3, 4), tensor.FromInt32s([]int32{3, 0, 2, -1}, 1, 4), Ints(3)}
	threeSequences = sequences{Ints(4, 0, 3), tensor.FromInt32s([]int32{3, 0, 2, 4, -1, -1, 3, 1, 0}, 3, 3), Ints(3, 0, 4)}
)

// joined returns all elements of the parts, in the first one's type.
func joined(parts ...graph.Value) graph.Value {
	for i, part := range parts {
		size := 1
		for _, dim := range part.Dims() {
			size *= dim.Size()
		}
		parts[i] = graph.Reshape(graph.Cast(part, parts[0].DType()), graph.Fixed(size))
	}
	return graph.Concat(0, parts...)
}

// pagedCase reads all three results, and attends to the new caches once more.
func pagedCase(name string, s sequences, options graph.AttentionOptions) Case {
	shapes := [][]int{{3, 4, 3}, {3, 2, 3}, {3, 2, 2}, {5, 2, 3, 2}, {5, 2, 2, 2}, {4}}
	return Case{name, shapes, func(x values) graph.Value {
		g, options := x[0].Graph(), options
		positions, pages := g.Constant(s.positions), g.Constant(s.pages)
		if options.BlockSize > 0 {
			options.Blocks = g.Constant(tensor.FromInt32s([]int32{-1, 0, 1}, 3, 1))
		}
		out, keys, values := graph.PagedAttention(x[0], x[1], x[2], positions, pages, x[3], x[4], options)
		options.Sinks = x[5]
		return joined(out, graph.AttendToPages(graph.Neg(x[0]), positions, pages, keys, values, options), keys, values)
	}}
}

func slottedConvCase(name string, s sequences) Case {
	return Case{name, [][]int{{3, 4}, {4, 3}, {4}, {5, 2, 4}}, func(x values) graph.Value {
		g, options := x[0].Graph(), graph.ConvOptions{Bias: x[2], SiLU: true}
		return joined(graph.SlottedCausalConv(x[0], x[1], g.Constant(s.positions), g.Constant(s.slots), wide(x[3]), options))
	}}
}

// constantCase is for ops without a gradient. Their arguments are constants of the case's type, which every type holds
// exactly, and their results weigh its input.
func constantCase(name string, build func(g *graph.Graph, random func(shape ...int) graph.Value) graph.Value) Case {
	return Case{name, [][]int{{1}}, func(x values) graph.Value {
		g, rng := x[0].Graph(), rand.New(rand.NewPCG(1, 1))
		y := build(g, func(shape ...int) graph.Value {
			return g.Constant(sample.Random(rng, shape...).To(tensor.BFloat16).To(x[0].DType()))
		})
		return graph.Mul(graph.Scale(graph.Cast(y, x[0].DType()), 0.25), x[0])
	}}
}

var decoding = []Case{
	pagedCase("PagedAttention", oneSequence, graph.AttentionOptions{BlockSize: 2}),
	pagedCase("PagedAttentionOfSeveral", threeSequences, graph.AttentionOptions{Window: 3, SoftCap: 1.5, Chunk: 4}),
	slottedConvCase("SlottedConv", oneSequence),
	slottedConvCase("SlottedConvOfSeveral", threeSequences),
	{"CopyRows", [][]int{{5, 2, 3}}, func(x values) graph.Value {
		g := x[0].Graph()
		return graph.CopyRows(x[0], g.Constant(Ints(1, 4, 1)), g.Constant(Ints(3, 0, 2)))
	}},
	constantCase("PagedPickBlocks", func(g *graph.Graph, random func(...int) graph.Value) graph.Value {
		keys, picks := random(5, 2, 4), make(values, 2)
		for i, s := range []sequences{oneSequence, threeSequences} {
			picks[i], keys = graph.PagedPickBlocks(random(3, 3, 4), random(3, 4), g.Constant(s.positions), g.Constant(s.pages), keys, 1, 2)
		}
		return joined(keys, picks[0], picks[1])
	}),
	constantCase("SlottedScans", func(g *graph.Graph, random func(...int) graph.Value) graph.Value {
		q, k, v, decay := random(3, 2, 3), graph.Scale(random(3, 2, 3), 0.5), random(3, 4, 2), logDecay(random(3, 4))
		delta, states := graph.SlottedDeltaRule(q, k, v, decay, graph.Sigmoid(wide(random(3, 4))),
			g.Constant(oneSequence.positions), g.Constant(oneSequence.slots), wide(random(5, 4, 3, 2)))
		plain, states := graph.SlottedStateSpace(q, k, v, decay,
			g.Constant(threeSequences.positions), g.Constant(threeSequences.slots), states)
		return joined(delta, plain, states)
	}),
	constantCase("Sample", func(g *graph.Graph, random func(...int) graph.Value) graph.Value {
		floats := func(values ...float32) graph.Value { return g.Constant(tensor.FromFloat32s(values, len(values))) }
		drawn := graph.Sample(wide(random(4, 13)), graph.SampleOptions{
			Temperature: floats(0, 2, 1, 3), TopK: g.Constant(Ints(0, 5, 0, 0)), TopP: floats(1, 0.8, 0.5, 1), MinP: floats(0, 0, 0, 0.6),
			Keys: g.Constant(Ints(1, 2, 3, 4)), Adjusted: g.Constant(tensor.FromInt32s([]int32{3, -1, 0, 12, -1, -1, 7, 5}, 4, 2)),
			Penalty: graph.Exp(wide(random(4, 2))), Bias: wide(random(4, 2)), LogScale: floats(1, 0.5, 1, 2),
			Top: g.Constant(Ints(3, 0, 1, 2)), MaxTop: 3,
		})
		return joined(drawn.LogProbs, drawn.IDs, drawn.TopIDs, drawn.TopLogProbs)
	}),
}
