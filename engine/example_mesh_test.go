package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

const (
	mlpRanks       = 4
	mlpRowsPerRank = 2 * 3 // two sequences of three tokens
	mlpInputs      = 5
)

// shardedMLP is one SGD step of a three-layer network under FSDP, with its first two layers tensor-parallel.
type shardedMLP struct {
	mesh    mesh.Mesh
	rows    int // of each tensor-parallel group
	params  *nn.Params
	step    *graph.Graph
	program *engine.Program
}

// newShardedMLP compiles for groups of tp neighbouring ranks. With a tp of 1 it is plain FSDP.
func newShardedMLP(tp int, keepGathered bool) (m *shardedMLP, err error) {
	m = &shardedMLP{rows: tp * mlpRowsPerRank, params: nn.NewParams(tensor.Float32), step: graph.New("step")}
	m.mesh, err = mesh.New(mesh.Axis{Name: "dp", Size: mlpRanks / tp, Data: true}, mesh.Axis{Name: "tp", Size: tp})
	if err != nil {
		return nil, err
	}
	options := nn.LinearOptions{Init: nn.Init{Std: 0.5}, Bias: true}
	net1 := m.params.Linear("net1", mlpInputs, 8, options)
	net2 := m.params.Linear("net2", 8, 4, options)
	net3 := m.params.Linear("net3", 4, 12, options)
	if tp > 1 {
		if err := m.params.Parallelize("tp", nn.Plan{"net1": nn.Columnwise, "net2": nn.Rowwise}); err != nil {
			return nil, err
		}
	}

	// Within a group, each rank has rows of its own before the split layers, and again after them.
	ownRows := mesh.Layout{"tp": mesh.Shard(0)}
	x := m.step.BatchInput("x", tensor.Float32, graph.Fixed(m.rows), graph.Fixed(mlpInputs))
	hidden := net2.Forward(graph.ReLU(net1.Forward(graph.Redistribute(x, ownRows))))
	y := net3.Forward(graph.Redistribute(hidden, ownRows))
	m.step.Output("y", y)
	m.descend(graph.Scale(graph.SumBatches(graph.Sum(y)), 1.0/mlpRanks))

	// FSDP shards every weight's rows along dp, on top of what tensor parallelism does with it.
	layouts := map[*graph.Variable]mesh.Layout{}
	for _, p := range m.params.All() {
		piece := p.Pieces()[0]
		layouts[piece.Variable] = mesh.Layout{"dp": mesh.Shard(0)}
		maps.Copy(layouts[piece.Variable], piece.Layout)
	}
	m.program, err = engine.Compile(engine.Options{Mesh: m.mesh, Layouts: layouts, KeepGathered: keepGathered}, m.step)
	return m, err
}

// descend builds the update, which knows nothing of ranks, and makes the whole gradients outputs.
func (m *shardedMLP) descend(loss graph.Value) {
	var weights []*graph.Variable
	var trained []optim.Param
	for _, p := range m.params.All() {
		w := p.Pieces()[0].Variable
		weights, trained = append(weights, w), append(trained, optim.Param{Variable: w})
	}
	grads := graph.Grad(loss, foreach.Read(m.step, weights)...)
	for i, p := range m.params.All() {
		m.step.Output("gradient of "+p.Name(), grads[i])
	}
	optim.New("sgd", optim.SGD{}, trained).Step(grads, m.step.Scalar(0.01))
}

// mlpReport is what one rank saw.
type mlpReport struct {
	shards map[string]tensor.Shape
	values map[string][]float32 // whole weights and gradients, and the outputs for the rank's own rows
}

// train takes a step on every rank.
func (m *shardedMLP) train() ([]mlpReport, error) {
	reports := make([]mlpReport, mlpRanks)
	err := engine.Launch(context.Background(), mlpRanks, func(_ context.Context, rank *engine.Rank) error {
		runner, err := m.program.StartOn(rank)
		if err != nil {
			return err
		}
		err = m.initialize(runner)
		if err == nil {
			reports[rank.ID()], err = m.trainRank(runner, rank.ID())
		}
		return errors.Join(err, runner.Close())
	})
	return reports, err
}

// initialize has a rank draw its own part of every weight.
func (m *shardedMLP) initialize(runner *engine.Runner) (err error) {
	for _, p := range m.params.All() {
		err = errors.Join(err, p.Load(runner, p.Initial(1)))
	}
	return err
}

func (m *shardedMLP) trainRank(runner *engine.Runner, rank int) (mlpReport, error) {
	group, _ := m.mesh.Batch(rank)
	x := tensor.New(tensor.Float32, m.rows, mlpInputs)
	for i := range x.Float32s() {
		x.Float32s()[i] = float32(math.Sin(float64(group*m.rows*mlpInputs + i)))
	}
	ownRows := func(y *tensor.Tensor) []float32 {
		width := y.Shape()[1]
		return y.Float32s()[rank*mlpRowsPerRank%m.rows*width:][:mlpRowsPerRank*width]
	}

	r := mlpReport{map[string]tensor.Shape{}, map[string][]float32{}}
	outputs, err := runner.Run(m.step, engine.Tensors{"x": x})
	if err != nil {
		return r, err
	}
	r.values["output"] = ownRows(outputs["y"])
	for _, p := range m.params.All() {
		localErr := runner.View(p.Pieces()[0].Variable, func(_ []int, shard *tensor.Tensor) error {
			r.shards[p.Name()] = shard.Shape()
			return nil
		})
		whole, err := runner.Get(p.Pieces()[0].Variable)
		if err := errors.Join(localErr, err); err != nil {
			return r, err
		}
		r.values[p.Name()] = whole.Float32s()
		r.values["gradient of "+p.Name()] = outputs["gradient of "+p.Name()].Float32s()
	}
	outputs, err = runner.Run(m.step, engine.Tensors{"x": x})
	if err == nil {
		r.values["output after the step"] = ownRows(outputs["y"])
	}
	return r, err
}

// Tensor parallelism within pairs of ranks, and FSDP across the pairs.
func Example_tensorParallelWithFSDP() {
	m, err := newShardedMLP(2, false)
	if err != nil {
		log.Fatal(err)
	}
	reports, err := m.train()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(m.mesh)
	for _, p := range m.params.All() {
		fmt.Printf("%s is %v, and rank 0 holds %v\n", p.Name(), p.Shape(), reports[0].shards[p.Name()])
	}
	// Output:
	// dp 2 x tp 2
	// net1.weight is [8 5], and rank 0 holds [2 5]
	// net1.bias is [8], and rank 0 holds [2]
	// net2.weight is [4 8], and rank 0 holds [2 4]
	// net2.bias is [4], and rank 0 holds [2]
	// net3.weight is [12 4], and rank 0 holds [6 4]
	// net3.bias is [12], and rank 0 holds [6]
}

func TestTensorParallelWithFSDPMatchesPlainFSDP(t *testing.T) {
	train := func(tp int, keepGathered bool) []mlpReport {
		return must(must(newShardedMLP(tp, keepGathered))(t).train())(t)
	}
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-5 }
	want := train(1, false)
	if v := want[0].values; slices.EqualFunc(v["output"], v["output after the step"], near) ||
		slices.EqualFunc(v["output"], want[1].values["output"], near) {
		t.Fatal("the step, or the ranks' different rows, left the output as it was")
	}
	for _, keepGathered := range []bool{false, true} {
		for rank, got := range train(2, keepGathered) {
			for name, values := range want[rank].values {
				if !slices.EqualFunc(got.values[name], values, near) {
					t.Errorf("KeepGathered %v, rank %d: %s is %v, want %v",
						keepGathered, rank, name, got.values[name], values)
				}
			}
		}
	}
}
