package selfcheck

import (
	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
)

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
