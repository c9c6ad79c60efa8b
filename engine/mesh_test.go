package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// onEveryRank runs work on each rank of the options' mesh, and returns what each gave.
func onEveryRank[T any](t tester, options engine.Options, g *graph.Graph,
	work func(*engine.Runner, *engine.Rank) (T, error),
) []T {
	t.Helper()
	options.Threads = max(1, options.Threads)
	program, results := must(engine.Compile(options, g))(t), make([]T, options.Mesh.Size())
	check(t, engine.Launch(context.Background(), len(results), func(_ context.Context, rank *engine.Rank) error {
		runner, err := program.StartOn(rank)
		if err != nil {
			return err
		}
		results[rank.ID()], err = work(runner, rank)
		return errors.Join(err, runner.Close())
	}))
	return results
}

func newMesh(t tester, axes ...mesh.Axis) mesh.Mesh { return must(mesh.New(axes...))(t) }

func drawMesh(t *rapid.T) mesh.Mesh {
	axes := make([]mesh.Axis, rapid.IntRange(1, 3).Draw(t, "axes"))
	for i := range axes {
		size := []int{2, 3, 1, 4}[rapid.IntRange(0, 4-len(axes)).Draw(t, "size")]
		axes[i] = mesh.Axis{Name: fmt.Sprint("axis", i), Size: size, Data: rapid.Bool().Draw(t, "data")}
	}
	return newMesh(t, axes...)
}

func onAnyMesh(t *testing.T, property func(*rapid.T, engine.Options)) {
	rapid.Check(t, func(t *rapid.T) { property(t, engine.Options{Mesh: drawMesh(t)}) })
}

func drawLayout(t *rapid.T, m mesh.Mesh, dimensions int) mesh.Layout {
	placements := []mesh.Placement{mesh.Replicate, mesh.Partial}
	for dim := range dimensions {
		placements = append([]mesh.Placement{mesh.Shard(dim)}, placements...)
	}
	layout := mesh.Layout{}
	for _, axis := range m.Axes() {
		layout[axis.Name] = rapid.SampledFrom(placements).Draw(t, axis.Name)
	}
	return layout
}

func TestRedistributingBetweenAnyLayoutsKeepsTheTensorAndItsGradient(t *testing.T) {
	onAnyMesh(t, redistributes)
}

func redistributes(t *rapid.T, options engine.Options) {
	m, shape := options.Mesh, rapid.SliceOfN(rapid.IntRange(0, 7), 0, 3).Draw(t, "shape")
	if rapid.IntRange(0, 9).Draw(t, "large") == 0 { // summed in two rounds, and on several threads
		shape = []int{131, 150}
	}
	from, to := graph.NewVariable("from", tensor.Float32, shape...), graph.NewVariable("to", tensor.Float32, shape...)
	layouts := map[*graph.Variable]mesh.Layout{from: drawLayout(t, m, len(shape)), to: drawLayout(t, m, len(shape))}
	rng := rand.New(rand.NewPCG(1, 2))
	value, weights := random(rng, shape...), random(rng, shape...)

	g := graph.New("move")
	moved := graph.Redistribute(g.Read(from), layouts[to])
	g.Write(to, moved)
	g.Output("gradient", graph.Grad(graph.Sum(graph.Mul(moved, g.Constant(weights))), g.Read(from))[0])
	options.Layouts, options.Threads = layouts, 2
	for rank, got := range onEveryRank(t, options, g, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) {
		if err := r.Set(from, value); err != nil {
			return nil, err
		}
		got, err := r.Run(g, nil)
		if err == nil {
			got["whole"], err = r.Get(to)
		}
		if err == nil {
			err = r.View(to, func(_ []int, part *tensor.Tensor) error {
				got["local"] = tensor.New(part.DType(), part.Shape()...)
				return nil
			})
		}
		return got, err
	}) {
		requireClose(t, "the tensor", got["whole"], value, 0)
		requireClose(t, "the gradient", got["gradient"], weights, 0)
		if _, size := m.Box(rank, shape, layouts[to]); fmt.Sprint(size) != fmt.Sprint(got["local"].Shape()) {
			t.Fatalf("rank %d holds %v, want %v", rank, got["local"], size)
		}
	}
}

func TestEveryOpGivesTheSameUnderAnyLayout(t *testing.T) {
	onAnyMesh(t, computesOpsUnderLayouts)
}

func computesOpsUnderLayouts(t *rapid.T, options engine.Options) {
	const stride = 8 // each draw takes every eighth case
	options.Unfused = rapid.IntRange(0, 3).Draw(t, "unfused") == 3
	cases := allCases()
	for i := int(rapid.Uint32().Draw(t, "first") * 2654435761 >> 29); i < len(cases); i += stride {
		c := cases[i]
		t.Log(c.Name)
		whole, inputs := graphOf(c, tensor.Float32)
		g := graph.New(c.Name)
		c.AddTo(g, "", tensor.Float32, func(dimensions int) mesh.Layout { return drawLayout(t, options.Mesh, dimensions) })
		got := onEveryRank(t, options, g, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) {
			return r.Run(g, inputs)
		})
		requireAllClose(t, got[0], run(t, engine.Options{Threads: 1}, whole, inputs), 2e-5)
		requireAllClose(t, got[len(got)-1], got[0], 0)
	}
}

// Twelve pairs of ranks share 11 classes, so the last pair has none.
func TestASoftmaxSurvivesRanksWithoutClasses(t *testing.T) {
	options := engine.Options{Mesh: newMesh(t, mesh.Axis{Name: "inner", Size: 2}, mesh.Axis{Name: "outer", Size: 12})}
	cases := allCases()
	c := cases[slices.IndexFunc(cases, func(c opcases.Case) bool { return c.Name == "Divergence" })]
	whole, inputs := graphOf(c, tensor.Float32)
	g, layouts := graph.New(c.Name), []mesh.Layout{nil, {"inner": mesh.Shard(0), "outer": mesh.Shard(0)}}
	c.AddTo(g, "", tensor.Float32, func(int) (next mesh.Layout) {
		next, layouts = layouts[0], layouts[1:]
		return next
	})
	got := onEveryRank(t, options, g, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) { return r.Run(g, inputs) })
	requireAllClose(t, got[0], run(t, engine.Options{Threads: 1}, whole, inputs), 2e-5)
}

func TestARandomProgramGivesTheSameOnAnyMesh(t *testing.T) {
	onAnyMesh(t, runsARandomProgram)
}

func runsARandomProgram(t *rapid.T, options engine.Options) {
	p := drawProgram(t, tensor.Float32)
	options.Layouts = map[*graph.Variable]mesh.Layout{}
	options.Recompute, options.KeepGathered = rapid.Bool().Draw(t, "recompute"), rapid.Bool().Draw(t, "keep")
	for _, v := range p.variables {
		options.Layouts[v] = drawLayout(t, options.Mesh, 2)
	}
	want := p.run(t, engine.Options{Threads: 1})
	for _, got := range onEveryRank(t, options, p.graph, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) {
		return p.runOn(r)
	}) {
		requireAllClose(t, got, want, 1e-3)
	}
}

func TestBatchesAreSummedIntoGradientsAndNowhereElse(t *testing.T) {
	g, w := graph.New("step"), graph.NewVariable("w", tensor.Float32, 2)
	x := g.BatchInput("x", tensor.Float32, graph.Dynamic("rows", 3), graph.Fixed(2))
	own := graph.Sum(graph.Mul(x, g.Read(w)))
	total := graph.Add(graph.SumBatches(own), graph.SumSquares(g.Read(w))) // the penalty counts once
	g.Output("own", own)
	g.Output("total", total)
	g.Output("gradient", graph.Grad(total, g.Read(w))[0])

	options := engine.Options{
		Mesh:    newMesh(t, mesh.Axis{Name: "dp", Size: 3, Data: true}),
		Layouts: map[*graph.Variable]mesh.Layout{w: {"dp": mesh.Shard(0)}},
	}
	for rank, got := range onEveryRank(t, options, g, func(r *engine.Runner, rank *engine.Rank) (engine.Tensors, error) {
		if err := r.Set(w, floats(10, 100)); err != nil {
			return nil, err
		}
		rows := []float32{1, 2, 3, 4}[:2*rank.ID()] // rank 0 has no rows, and rank 2 holds none of w
		return r.Run(g, engine.Tensors{"x": tensor.FromFloat32s(rows, rank.ID(), 2)})
	}) {
		requireAllClose(t, got, engine.Tensors{
			"own": tensor.Scalar([]float32{0, 210, 640}[rank]), "total": tensor.Scalar(850 + 10100),
			"gradient": floats(5+20, 8+200),
		}, 0)
	}

	g.Write(w, graph.Sum(x, 0))
	requireError(t, g.Err(), "depends on a batch input", "SumBatches")
}

func TestTheNormCountsEachElementOnce(t *testing.T) {
	g := graph.New("norm")
	sharded, replicated := graph.NewVariable("a", tensor.Float32, 2), graph.NewVariable("b", tensor.Float32, 1)
	g.Output("norm", graph.Sqrt(graph.Add(graph.SumSquares(g.Read(sharded)), graph.SumSquares(g.Read(replicated)))))
	options := engine.Options{
		Mesh:    newMesh(t, mesh.Axis{Name: "tp", Size: 2}),
		Layouts: map[*graph.Variable]mesh.Layout{sharded: {"tp": mesh.Shard(0)}},
	}
	for _, got := range onEveryRank(t, options, g, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) {
		if err := errors.Join(r.Set(sharded, floats(3, 4)), r.Set(replicated, floats(12))); err != nil {
			return nil, err
		}
		return r.Run(g, nil)
	}) {
		requireClose(t, "norm", got["norm"], tensor.Scalar(13), 0)
	}
}

func TestOpaqueGetsAShardedVariableWholeAndExplainSaysSo(t *testing.T) {
	g, w := graph.New("step"), graph.NewVariable("w", tensor.Float32, 5, 2)
	g.Output("cubes", opcases.Cube(g.Read(w)))
	options := engine.Options{
		Mesh:    newMesh(t, mesh.Axis{Name: "tp", Size: 4}),
		Layouts: map[*graph.Variable]mesh.Layout{w: {"tp": mesh.Shard(0)}},
	}
	program := must(engine.Compile(options, g))(t)
	if text := program.Explain(); !strings.Contains(text,
		"all-gather along tp of float32[5/tp≤2 2]: 48 bytes (implicit, for the op at cases.go:") {
		t.Errorf("the gather is not explained:\n%s", text)
	}
	sent := onEveryRank(t, options, g, func(r *engine.Runner, rank *engine.Rank) (int64, error) {
		if err := r.Set(w, tensor.FromFloat32s([]float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, 5, 2)); err != nil {
			return 0, err
		}
		got, err := r.Run(g, nil)
		if err == nil && got["cubes"].Float32s()[9] != 729 {
			err = fmt.Errorf("the cubes are %v", got["cubes"].Float32s())
		}
		return (*comm.Rank)(rank).BytesSent(), err
	})
	if got := fmt.Sprint(program.BytesSent(g, nil), sent); got != "48 [48 48 24 0]" {
		t.Errorf("the forecast and the bytes sent are %s", got)
	}
}

func TestLayoutsThatDoNotFitAreRefused(t *testing.T) {
	m := newMesh(t, mesh.Axis{Name: "dp", Size: 2, Data: true})
	g, w := graph.New("g"), graph.NewVariable("w", tensor.Float32, 3)
	g.Output("w", g.Read(w))
	_, err := engine.Compile(engine.Options{Mesh: m, Layouts: map[*graph.Variable]mesh.Layout{w: {"dp": mesh.Shard(1)}}}, g)
	requireError(t, err, "the layout of w", "Shard(1)")
	_, err = must(engine.Compile(engine.Options{Mesh: m}, g))(t).Start()
	requireError(t, err, "for 2 ranks", "the job has 1")

	for axis, words := range map[string]string{"tp": `no axis "tp"`, "dp": "depends on the batch"} {
		g := graph.New("g")
		g.Output("x", graph.Redistribute(g.BatchInput("x", tensor.Float32, graph.Fixed(2)), mesh.Layout{axis: mesh.Shard(0)}))
		_, err = engine.Compile(engine.Options{Mesh: m}, g)
		requireError(t, err, "Redistribute at mesh_test.go:", words)
	}
}
