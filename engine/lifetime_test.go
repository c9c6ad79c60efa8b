package engine_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

func TestEachBatchKeepsItsOwnVariable(t *testing.T) { onEachDevice(t, eachBatchKeepsItsOwnVariable) }

func eachBatchKeepsItsOwnVariable(t *testing.T, d engine.Device) {
	g, sum := graph.New("g"), graph.NewBatchVariable("sum", tensor.Float32, 3)
	g.Output("before", g.Read(sum))
	g.Output("all", graph.SumBatches(g.Read(sum)))
	g.Write(sum, graph.Add(g.Read(sum), g.BatchInput("x", tensor.Float32, graph.Fixed(3))))
	options := engine.Options{
		Device: d, Mesh: newMesh(t, mesh.Axis{Name: "dp", Size: 2, Data: true}, mesh.Axis{Name: "tp", Size: 2}),
		Layouts: map[*graph.Variable]mesh.Layout{sum: {"tp": mesh.Shard(0)}},
	}
	batches := []*tensor.Tensor{floats(1, 2, 3), floats(10, 20, 30)}
	for rank, got := range onEveryRank(t, options, g, func(r *engine.Runner, rank *engine.Rank) (engine.Tensors, error) {
		inputs := engine.Tensors{"x": batches[rank.ID()/2]}
		_, first := r.Run(g, inputs)
		outputs, err := r.Run(g, inputs)
		return outputs, errors.Join(first, err)
	}) {
		requireAllClose(t, got, engine.Tensors{"before": batches[rank/2], "all": floats(11, 22, 33)}, 0)
	}

	options.Layouts[sum] = mesh.Layout{"dp": mesh.Shard(0)}
	_, err := engine.Compile(options, g)
	requireError(t, err, "the layout of sum", "each batch has its own")
}

func TestTransientVariablesShareTheWorkspaceOfOtherGraphs(t *testing.T) {
	onEachDevice(t, transientVariablesShareTheWorkspace)
}

func transientVariablesShareTheWorkspace(t *testing.T, d engine.Device) {
	const side, bytes = 64, 64 * 64 * 4
	lasting := graph.NewVariable("lasting", tensor.Float32, side, side)
	transient := graph.NewVariable("transient", tensor.Float32, side, side)
	fill, use, other := graph.New("fill"), graph.New("use"), graph.New("other")
	fill.Write(transient, graph.Scale(fill.Read(lasting), 2))
	use.Output("product", graph.MatMul(use.Read(transient), use.Read(lasting)))
	use.Output("transient", use.Read(transient))
	x := other.Read(lasting)
	for _, name := range []string{"a", "b", "c"} {
		x = graph.MatMul(graph.Concat(0, x, x), other.Read(lasting))
		other.Output(name, x)
	}

	apart := must(engine.Compile(engine.Options{Device: d, Threads: 1}, fill, use, other))(t).Memory()
	options := engine.Options{Device: d, Threads: 1, Transient: []*graph.Variable{transient}}
	shared := must(engine.Compile(options, fill, use, other))(t).Memory()
	if shared.Variables != bytes || shared.Workspace != apart.Workspace || shared.WithoutTransient != apart.Workspace ||
		shared.WithTransient < 2*bytes || shared.WithTransient >= shared.Workspace {
		t.Errorf("the program takes %+v, and without transient variables %+v", shared, apart)
	}

	runner := start(t, options, fill, use, other)
	all := func(x float32) *tensor.Tensor {
		return tensor.FromFloat32s(slices.Repeat([]float32{x}, side*side), side, side)
	}
	check(t, runner.Set(lasting, all(1)))
	for range 2 {
		must(runner.Run(fill, nil))(t)
		must(runner.Run(use, nil))(t)
		requireAllClose(t, must(runner.Run(use, nil))(t), engine.Tensors{"product": all(2 * side), "transient": all(2)}, 0)
		must(runner.Run(other, nil))(t)
		if d != (engine.Device{}) { // its buffer is gone
			requireClose(t, "transient", must(runner.Get(transient))(t), all(0), 0)
		}
	}
}
