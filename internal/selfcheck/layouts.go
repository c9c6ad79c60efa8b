package selfcheck

import (
	"fmt"
	"math/rand/v2"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// placements returns all that a tensor can have along one axis.
func placements(dimensions int) []mesh.Placement {
	all := []mesh.Placement{mesh.Replicate, mesh.Partial}
	for dim := range dimensions {
		all = append(all, mesh.Shard(dim))
	}
	return all
}

func (sizes meshShape) drawLayout(rng *rand.Rand, dimensions int) mesh.Layout {
	choices := placements(dimensions)
	layout := mesh.Layout{}
	for axis := range sizes {
		layout[axisName(axis)] = choices[rng.IntN(len(choices))]
	}
	return layout
}

// A move takes a matrix from one layout to another.
type move struct {
	name            string
	from, to        *graph.Variable
	value, gradient *tensor.Tensor
}

// collectives moves matrices between every two placements along the first axis, with random ones along the others. That
// takes each kind of collective, and must change neither a matrix nor its gradient. Some ranks' shards are short or empty.
func collectives(name string, sizes ...int) Case {
	shape := meshShape(sizes)
	return Case{Name: name, Needs: shape.needs(), Run: func(t *Trial) error {
		g, moves, layouts := buildMoves(shape)
		options := engine.Options{Device: t.device, Layouts: layouts}
		got, err := shape.onEveryRank(t.ctx, options, g, func(r *engine.Runner) (engine.Tensors, error) {
			return runMoves(r, g, moves)
		})
		if err != nil {
			return err
		}
		want := engine.Tensors{}
		for _, mv := range moves {
			want[mv.name] = mv.value
			want[mv.gradientName()] = mv.gradient
		}
		for rank := range got {
			t.tensors(numbered("rank", rank, len(got)), got[rank], want, within(0))
		}
		return nil
	}}
}

func (mv move) gradientName() string { return "the gradient of " + mv.name }

func buildMoves(shape meshShape) (g *graph.Graph, moves []move, layouts map[*graph.Variable]mesh.Layout) {
	const rows, columns = 131, 5
	g = graph.New("moves")
	layouts = map[*graph.Variable]mesh.Layout{}
	rng := rand.New(rand.NewPCG(1, 2))
	variable := func(first mesh.Placement) *graph.Variable {
		v := graph.NewVariable(fmt.Sprint("v", len(layouts)), tensor.Float32, rows, columns)
		layouts[v] = shape.drawLayout(rng, 2)
		layouts[v][axisName(0)] = first
		return v
	}
	for _, from := range placements(2) {
		for _, to := range placements(2) {
			mv := move{
				from: variable(from), to: variable(to),
				value: sample.Random(rng, rows, columns), gradient: sample.Random(rng, rows, columns),
			}
			mv.name = fmt.Sprint(layouts[mv.from], " to ", layouts[mv.to])
			moved := graph.Redistribute(g.Read(mv.from), layouts[mv.to])
			g.Write(mv.to, moved)
			total := graph.Sum(graph.Mul(moved, g.Constant(mv.gradient)))
			g.Output(mv.gradientName(), graph.Grad(total, g.Read(mv.from))[0])
			moves = append(moves, mv)
		}
	}
	return g, moves, layouts
}

// runMoves returns the matrices as they arrived, and the gradients.
func runMoves(r *engine.Runner, g *graph.Graph, moves []move) (engine.Tensors, error) {
	for _, mv := range moves {
		if err := r.Set(mv.from, mv.value); err != nil {
			return nil, err
		}
	}
	results, err := r.Run(g, nil)
	if err != nil {
		return nil, err
	}
	for _, mv := range moves {
		results[mv.name], err = r.Get(mv.to)
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}

// padding runs a model with NaNs in its padding at several lengths, with its tokens split between that many ranks.
func padding(name string, ranks int) Case {
	const bound, width = 400, 8
	shape := meshShape{ranks}
	return Case{Name: name, Needs: shape.needs(), Run: func(t *Trial) error {
		var batches []engine.Tensors
		for _, documents := range [][]int{{}, {1}, {100, 28}, {5, 200, 1, 190}, {2, 3}} {
			batches = append(batches, opcases.TokenBatch(width, documents...))
		}
		return graphTest{
			graph:     opcases.TokenModel(bound, width, 1, mesh.Layout{axisName(0): mesh.Shard(0)}),
			whole:     opcases.TokenModel(bound, width, 1, nil),
			mesh:      shape,
			recompute: true,
			batches:   batches,
			compare:   within(spreadLimit),
		}.run(t)
	}}
}
