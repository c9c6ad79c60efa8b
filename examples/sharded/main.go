// Sharded defines a model and a loss of its own, and trains it with every weight, gradient and optimizer state split
// between the ranks, as ZeRO-3 and FSDP do. Run it with -ranks 4, or under mpirun.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

const (
	width     = 64
	batchSize = 128 // over all ranks
	steps     = 600
)

// A model predicts a number from two. Like the loss, it knows nothing of ranks.
type model struct {
	in, hidden, out *nn.Linear
	norm            *nn.Norm
}

func newModel(params *nn.Params) model {
	options := nn.LinearOptions{Init: nn.Init{Std: 0.1}, Bias: true}
	return model{
		in: params.Linear("in", 2, width, options), norm: params.RMSNorm("norm", width, 1e-2),
		hidden: params.Linear("hidden", width, width, options), out: params.Linear("out", width, 1, options),
	}
}

func (m model) forward(x graph.Value) graph.Value {
	x = m.in.Forward(x)
	return m.out.Forward(graph.Add(x, graph.SiLU(m.hidden.Forward(m.norm.Forward(x)))))
}

// pseudoHuber is √(1 + error²) - 1, which grows like the square of a small error and like a large one itself.
func pseudoHuber(got, want graph.Value) graph.Value {
	miss, one := graph.Sub(got, want), got.Graph().Scalar(1)
	return graph.Sub(graph.Sqrt(graph.Add(one, graph.Mul(miss, miss))), one)
}

// compile builds one step of training for a number of ranks.
func compile(params *nn.Params, m model, ranks int) (*engine.Program, *graph.Graph, error) {
	var weights []*graph.Variable
	var trained []optim.Param
	for _, p := range params.All() {
		for _, piece := range p.Pieces() {
			weights, trained = append(weights, piece.Variable), append(trained, optim.Param{Variable: piece.Variable})
		}
	}
	optimizer := optim.New("adamw", optim.AdamW{Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8}, trained)

	step, rows := graph.New("step"), graph.Dynamic("rows", (batchSize+ranks-1)/ranks)
	x := step.BatchInput("x", tensor.Float32, rows, graph.Fixed(2))
	y := step.BatchInput("y", tensor.Float32, rows, graph.Fixed(1))
	loss := graph.Scale(graph.SumBatches(graph.Sum(pseudoHuber(m.forward(x), y))), 1.0/batchSize)
	optimizer.Step(graph.Grad(loss, foreach.Read(step, weights)...), step.Input("rate", tensor.Float32))
	step.Output("loss", loss)

	// These layouts are all there is to the sharding: the compiler adds the gathers and the reductions.
	layouts := map[*graph.Variable]mesh.Layout{}
	for i, weight := range weights {
		for _, v := range append(optimizer.StateOf(i), weight) {
			layouts[v] = mesh.Layout{"data": mesh.Shard(0)}
		}
	}
	grid, err := mesh.New(mesh.Axis{Name: "data", Size: ranks, Data: true})
	if err != nil {
		return nil, nil, err
	}
	program, err := engine.Compile(engine.Options{Mesh: grid, Layouts: layouts}, step)
	return program, step, err
}

// batch returns a rank's share of a step's rows, whose target is sin(2a) × b.
func batch(step int, rank *engine.Rank) engine.Tensors {
	first, end := mesh.Span(batchSize, rank.Size(), rank.ID())
	var x, y []float32
	for row := first; row < end; row++ {
		random := rand.New(rand.NewPCG(uint64(step), uint64(row)))
		a, b := 4*random.Float64()-2, 4*random.Float64()-2
		x, y = append(x, float32(a), float32(b)), append(y, float32(math.Sin(2*a)*b))
	}
	return engine.Tensors{"x": tensor.FromFloat32s(x, end-first, 2), "y": tensor.FromFloat32s(y, end-first, 1)}
}

func trainRank(ctx context.Context, rank *engine.Rank) (err error) {
	params := nn.NewParams(tensor.Float32)
	program, step, err := compile(params, newModel(params), rank.Size())
	if err != nil {
		return err
	}
	runner, err := program.StartOn(rank)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()
	for _, p := range params.All() {
		if err := p.Load(runner, p.Initial(1)); err != nil {
			return err
		}
	}
	if rank.ID() == 0 {
		fmt.Printf("each rank holds %d bytes of weights and optimizer state\n", program.Memory().Variables)
	}
	schedule := optim.Cosine(10, steps, 0)
	for i := range steps {
		if ctx.Err() != nil {
			break
		}
		inputs := batch(i, rank)
		inputs["rate"] = tensor.Scalar(float32(0.01 * schedule(i)))
		outputs, err := runner.Run(step, inputs)
		if err != nil {
			return err
		}
		if rank.ID() == 0 && (i == 0 || (i+1)%100 == 0) {
			fmt.Printf("step %d: loss %.5f\n", i+1, outputs["loss"].Float32s()[0])
		}
	}
	return ctx.Err()
}

func main() {
	ranks := flag.Int("ranks", 0, "ranks to run in this process; leave it out under mpirun or srun")
	flag.Parse()
	if err := engine.Launch(context.Background(), *ranks, trainRank); err != nil {
		log.Fatal(err)
	}
}
