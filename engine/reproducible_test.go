package engine_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// accumulateBatches sums the gradients of a tied table over six batches, and returns the sum and its norm.
func accumulateBatches(t *testing.T, ranks int, options engine.Options) engine.Tensors {
	const rows, width, batches = 37, 20, 6
	w, sum := graph.NewVariable("w", tensor.Float32, rows, width), graph.NewVariable("sum", tensor.Float32, rows, width)
	sharded := mesh.Layout{"dp": mesh.Shard(0)}
	g := graph.New("micro-step")
	ids := g.BatchInput("ids", tensor.Int32, graph.Fixed(9))
	loss := graph.Sum(graph.LinearCrossEntropy(graph.Tanh(graph.Gather(g.Read(w), ids)), g.Read(w), ids, graph.LogitOptions{}))
	g.Write(sum, graph.Add(g.Read(sum), graph.Redistribute(graph.Grad(loss, g.Read(w))[0], sharded)))
	g.Output("squares", graph.SumSquares(g.Read(sum)))

	options.Mesh = newMesh(t, mesh.Axis{Name: "dp", Size: ranks, Data: true})
	options.Layouts = map[*graph.Variable]mesh.Layout{w: sharded, sum: sharded}
	return onEveryRank(t, options, g, func(r *engine.Runner, rank *engine.Rank) (got engine.Tensors, err error) {
		err = r.Set(w, random(rand.New(rand.NewPCG(1, 2)), rows, width))
		for batch := rank.ID(); batch < batches && err == nil; batch += ranks {
			rng, ids := rand.New(rand.NewPCG(3, uint64(batch))), make([]int32, 9)
			for i := range ids {
				ids[i] = rng.Int32N(12)
			}
			got, err = r.Run(g, engine.Tensors{"ids": ints(ids...)})
		}
		total, getErr := r.Get(sum)
		return engine.Tensors{"squares": got["squares"], "sum": total}, errors.Join(err, getErr)
	})[0]
}

func TestReproducibleSumsKeepTheirBitsOnAnyNumberOfRanks(t *testing.T) {
	for _, unfused := range []bool{false, true} {
		options := engine.Options{Reproducible: true, Unfused: unfused}
		want := accumulateBatches(t, 1, options)
		for _, ranks := range []int{2, 3, 6} {
			requireAllClose(t, accumulateBatches(t, ranks, options), want, 0)
		}
		requireAllClose(t, accumulateBatches(t, 3, engine.Options{Unfused: unfused}), want, 1e-6)
	}
}
