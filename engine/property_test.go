package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// TestMain seeds the property tests. Pass -rapid.seed=0 to explore.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// randomProgram is a tangle of ops over a dynamic input and some variables, which it
// differentiates and overwrites. It exists to catch a pass or the memory plan reusing
// something that is still needed.
type randomProgram struct {
	graph     *graph.Graph
	variables []*graph.Variable
	inputs    engine.Tensors
}

func drawProgram(t *rapid.T, dtypes ...tensor.DType) randomProgram {
	width, bound := rapid.IntRange(1, 9).Draw(t, "width"), rapid.IntRange(1, 12).Draw(t, "bound")
	g, rows := graph.New("random"), graph.Dynamic("rows", bound)
	p := randomProgram{graph: g, inputs: engine.Tensors{
		"x": random(rand.New(rand.NewPCG(1, 2)), rapid.IntRange(0, bound).Draw(t, "rows"), width),
	}}
	var weights values
	for i := range 3 {
		p.variables = append(p.variables, graph.NewVariable(fmt.Sprint("w", i), tensor.Float32, width, width))
		weights = append(weights, g.Read(p.variables[i]))
	}
	pool := values{g.Input("x", tensor.Float32, rows, graph.Fixed(width))}
	pick := func(from values) graph.Value { return from[len(from)-1-rapid.IntRange(0, len(from)-1).Draw(t, "back")] }
	vector := func() graph.Value { return graph.Sum(pick(weights), 0) }
	ops := []func(a graph.Value) graph.Value{
		graph.Tanh, graph.Neg, graph.Sin,
		func(a graph.Value) graph.Value { return opcases.Cube(graph.Tanh(a)) }, // bounded, to keep the program well conditioned
		func(a graph.Value) graph.Value { return graph.Add(a, pick(pool)) },
		func(a graph.Value) graph.Value { return graph.Mul(graph.Tanh(a), pick(pool)) },
		func(a graph.Value) graph.Value { return graph.Add(a, graph.Cast(vector(), a.DType())) },
		func(a graph.Value) graph.Value {
			return graph.Mul(a, graph.Reshape(graph.Tanh(graph.Sum(pick(pool), 1)), rows, graph.Fixed(1)))
		},
		func(a graph.Value) graph.Value { return graph.MatMul(a, graph.Cast(pick(weights), a.DType())) },
		func(a graph.Value) graph.Value { return graph.Add(pick(pool), graph.MatMulT(a, pick(weights))) },
		func(a graph.Value) graph.Value { return graph.RMSNorm(a, vector(), 0.5) },
		func(a graph.Value) graph.Value { return graph.Cast(a, rapid.SampledFrom(dtypes).Draw(t, "dtype")) },
		func(a graph.Value) graph.Value {
			return graph.Reshape(graph.Reshape(a, rows, graph.Fixed(1), a.Dim(1)), a.Dims()...)
		},
	}
	for range rapid.IntRange(1, 4).Draw(t, "blocks") {
		g.Block(func() {
			for range rapid.IntRange(1, 6).Draw(t, "ops") {
				pool = append(pool, ops[rapid.IntRange(0, len(ops)-1).Draw(t, "op")](pick(pool)))
			}
			pool = append(pool, graph.Tanh(pick(pool)))
		})
	}
	loss := graph.Sum(graph.Sin(graph.Cast(graph.Add(pick(pool), pick(pool)), tensor.Float32)))
	grads := graph.Grad(loss, append(weights, pool[0])...)
	g.Output("loss", loss)
	g.Output("dx", grads[3])
	g.Output("some", pick(pool))
	for i, v := range p.variables {
		next := values{graph.Sub(weights[i], graph.Scale(graph.Tanh(grads[i]), 0.1)), graph.Add(weights[i], grads[i])}
		g.Write(v, pick(append(append(values{graph.ZerosLike(weights[i])}, weights...), next...)))
	}
	return p
}

func (p randomProgram) run(t tester, options engine.Options) engine.Tensors {
	return must(p.runOn(start(t, options, p.graph)))(t)
}

// runOn returns the outputs and the variables after one run.
func (p randomProgram) runOn(runner *engine.Runner) (engine.Tensors, error) {
	rng := rand.New(rand.NewPCG(3, 4))
	for _, v := range p.variables {
		weight := random(rng, v.Shape()...)
		for i := range weight.Float32s() {
			weight.Float32s()[i] *= 0.3
		}
		if err := runner.Set(v, weight); err != nil {
			return nil, err
		}
	}
	results, err := runner.Run(p.graph, p.inputs)
	for _, v := range p.variables {
		if err == nil {
			results[v.Name()], err = runner.Get(v)
		}
	}
	return results, err
}

func TestCompilingDoesNotChangeWhatARandomProgramComputes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawProgram(t, tensor.Float32)
		want := p.run(t, engine.Options{Unfused: true, Threads: 1})
		requireAllClose(t, p.run(t, engine.Options{Threads: 1}), want, 1e-3)
		requireAllClose(t, p.run(t, engine.Options{Unfused: true, Recompute: true, Threads: 1}), want, 0)
	})
}

func TestRecomputationAndThreadsKeepTheBitsOfARandomProgram(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawProgram(t, tensor.Float32, tensor.BFloat16, tensor.Float16)
		want := p.run(t, engine.Options{Threads: 1})
		requireAllClose(t, p.run(t, engine.Options{Recompute: true, Threads: 3}), want, 0)
	})
}
