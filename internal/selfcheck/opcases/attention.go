package opcases

import (
	"math/rand/v2"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/tensor"
)

// usualHeads is q, k and v.
var usualHeads = [][]int{{7, 4, 6}, {7, 2, 6}, {7, 2, 6}}

// attentionCase takes a fourth shape for sinks.
func attentionCase(name string, shapes [][]int, options graph.AttentionOptions) Case {
	return Case{name, shapes, func(x values) graph.Value {
		g, options := x[0].Graph(), options
		options.Keys = g.Constant(Ints(9, 8, 7, 6, 5, 4, 3))
		positions := Ints(0, 1, 2, 0, 0, 1, 2)
		if len(x) > 3 {
			options.Sinks = x[3]
		}
		if options.Branches {
			positions = Ints(0, 0, 1, 2, 1, 3, 4)
		}
		if options.BlockSize > 0 {
			positions = Ints(0, 0, 1, 2, 3, 4, 5)
			options.Blocks = g.Constant(tensor.FromInt32s([]int32{-1, -1, -1, 7, 0, -1, -1, -1, 1, 1, -1, 0, 1, 0}, 7, 2))
		}
		return graph.Attention(x[0], x[1], x[2], g.Constant(positions), options)
	}}
}

// rotateCase has fixed angles, so that its gradient is a rotation too.
func rotateCase(name string, pairs int, options graph.RotateOptions) Case {
	return Case{name, [][]int{{5, 3, 8}}, func(x values) graph.Value {
		angles := x[0].Graph().Constant(sample.Random(rand.New(rand.NewPCG(1, 1)), 5, pairs))
		return graph.Rotate(x[0], graph.Cos(angles), graph.Sin(angles), options)
	}}
}

// pickBlocksCase picks by constants, since a finite difference could change the picks.
var pickBlocksCase = constantCase("PickBlocks", func(g *graph.Graph, random func(...int) graph.Value) graph.Value {
	return graph.PickBlocks(random(9, 3, 4), random(9, 4), g.Constant(Ints(0, 1, 0, 1, 2, 3, 4, 5, 6)), 2, 2)
})

var attention = []Case{
	{"RoPE", [][]int{{5, 3, 8}, {5, 4}}, func(x values) graph.Value {
		angles := graph.Cast(x[1], tensor.Float32)
		return graph.RoPE(x[0], graph.Cos(angles), graph.Sin(angles))
	}},
	rotateCase("RotatePart", 2, graph.RotateOptions{Offset: 1}),
	rotateCase("RotateNeighbours", 3, graph.RotateOptions{Offset: 2, Adjacent: true}),
	attentionCase("Attention", usualHeads, graph.AttentionOptions{}),
	attentionCase("AttentionWindow", usualHeads, graph.AttentionOptions{Window: 2, SoftCap: 1.5}),
	attentionCase("AttentionSinksChunks", [][]int{{7, 4, 6}, {7, 2, 6}, {7, 2, 3}, {4}}, graph.AttentionOptions{Chunk: 2}),
	attentionCase("AttentionDropoutBlocks", usualHeads, graph.AttentionOptions{Dropout: 0.25, BlockSize: 2}),
	attentionCase("AttentionBranches", usualHeads, graph.AttentionOptions{Branches: true, Window: 4, Dropout: 0.25}),
	pickBlocksCase, gradientOf(attentionCase("Attention", usualHeads, graph.AttentionOptions{})),
}
