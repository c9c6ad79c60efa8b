package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

type values = []graph.Value

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	for _, c := range allCases() {
		t.Run(c.Name, func(t *testing.T) {
			g, inputs := graphOf(c, tensor.Float32)
			runner := start(t, engine.Options{Threads: 1}, g)
			total := func() float64 { return float64(must(runner.Run(g, inputs))(t)["total"].Float32s()[0]) }
			rng := rand.New(rand.NewPCG(5, 6))
			for i, shape := range c.Shapes { // unrounded values, which do not tie
				inputs[fmt.Sprint("x", i)] = random(rng, shape...)
			}
			outputs := must(runner.Run(g, inputs))(t)
			for i, shape := range c.Shapes {
				const step = 1.0 / 1024
				x, want := inputs[fmt.Sprint("x", i)].Float32s(), tensor.New(tensor.Float32, shape...)
				for j, value := range x {
					x[j] = value + step
					above := total()
					x[j] = value - step
					want.Float32s()[j], x[j] = float32((above-total())/(2*step)), value
				}
				requireClose(t, fmt.Sprint("dx", i), outputs[fmt.Sprint("dx", i)], want, 5e-3)
			}
		})
	}
}

// The decompositions are the oracle of the composites, and float32 that of the other types.
func TestEveryOpAgreesAcrossTypesAndCompilation(t *testing.T) {
	for _, c := range allCases() {
		g, inputs := graphOf(c, tensor.Float32)
		want := run(t, engine.Options{Unfused: true}, g, inputs)
		delete(want, "total")
		for dtype, tolerance := range opcases.Tolerances {
			for _, unfused := range []bool{false, true} {
				t.Run(fmt.Sprint(c.Name, "/", dtype, "/unfused=", unfused), func(t *testing.T) {
					g, inputs := graphOf(c, dtype)
					got := run(t, engine.Options{Unfused: unfused}, g, inputs)
					for name := range want {
						requireClose(t, name, got[name].To(tensor.Float32), want[name], tolerance)
					}
				})
			}
		}
	}
}

// withoutCase gives the reason for each op that no case in opcases builds.
var withoutCase = map[ir.Op]string{
	ir.Read: variables, ir.Write: variables, ir.SumBatches: meshes, ir.Redistribute: meshes,
	ir.Own: meshes, ir.Disown: meshes, ir.Dispatch: meshes, ir.Combine: meshes,
	ir.Quantize: formats, ir.Dequantize: formats, ir.RoundRandom: formats,
	ir.GEMM: compiled, ir.Fused: compiled, ir.Chunk: compiled, ir.Lead: compiled, ir.AllGather: compiled,
	ir.AllReduce: compiled, ir.Post: compiled, ir.Await: compiled, ir.AwaitSum: compiled,
}

const (
	variables = "variables have tests of their own"
	meshes    = "meshes have tests of their own"
	formats   = "stored formats are checked bit for bit"
	compiled  = "only the compiler makes it"
)

func TestEveryOpHasACase(t *testing.T) {
	used := map[ir.Op]bool{}
	for _, c := range allCases() {
		g, _ := graphOf(c, tensor.BFloat16)
		check(t, g.Err())
		for _, n := range (*ir.Builder)(g).Func().Nodes {
			used[n.Op] = true
			requireLabelsFit(t, n)
		}
	}
	for op := range ir.OpCount {
		if !used[op] && withoutCase[op] == "" {
			t.Errorf("%v has no case in internal/selfcheck/opcases", op)
		}
		if used[op] && withoutCase[op] != "" {
			t.Errorf("%v has a case, so take it out of withoutCase", op)
		}
	}
}

// requireLabelsFit checks that a node's placement rule has a label for each dimension of each of its values.
func requireLabelsFit(t *testing.T, n *ir.Node) {
	if n.Op == ir.Output {
		return
	}
	sig, all := n.Signature(), slices.Concat(n.Args, n.Results)
	fits := func(labels ir.Labels, v *ir.Value) bool { return v == nil || len(labels) == v.Rank() }
	if labels := slices.Concat(sig.Args, sig.Results); !slices.EqualFunc(labels, all, fits) {
		t.Fatalf("the placement rule of %v has the labels %c, which do not fit %v", n.Op, labels, all)
	}
}

func TestPrimitivesGiveKnownValues(t *testing.T) {
	g := graph.New("known")
	x := g.Constant(tensor.FromFloat32s([]float32{1, -2, 3, 4, 0, -6}, 2, 3))
	matrix := func(rows int, values ...float32) *tensor.Tensor {
		return tensor.FromFloat32s(values, rows, len(values)/rows)
	}
	want := engine.Tensors{}
	expect := func(y graph.Value, value *tensor.Tensor) {
		name := fmt.Sprint("output ", len(want))
		g.Output(name, y)
		want[name] = value
	}
	expect(graph.Transpose(x, 1, 0), matrix(3, 1, 4, -2, 0, 3, -6))
	expect(graph.MatMulT(x, x), matrix(2, 14, -14, -14, 52))
	expect(graph.Sum(x, 0), floats(5, -2, -3))
	expect(graph.Sum(x, 1), floats(2, -2))
	expect(graph.Max(x, 0), floats(4, 0, 3))
	expect(graph.Max(graph.Slice(x, 0, 1, 1)), tensor.Scalar(float32(math.Inf(-1))))
	expect(graph.Concat(1, graph.Slice(x, 1, 2, 3), x), matrix(2, 3, 1, -2, 3, -6, 4, 0, -6))
	expect(graph.Gather(x, g.Constant(ints(1, 1))), matrix(2, 4, 0, -6, 4, 0, -6))
	expect(graph.Sub(x, g.Constant(matrix(2, 1, 10))), matrix(2, 0, -3, 2, -6, -10, -16))
	expect(graph.Div(x, g.Constant(floats(1, 2, 3))), matrix(2, 1, -1, 1, 4, 0, -2))
	expect(graph.Sub(g.Iota(graph.Fixed(3)), g.Constant(ints(1, 1, 1))), ints(-1, 0, 1))
	expect(graph.Grad(graph.Sum(graph.Mul(x, graph.Detach(x))), x)[0], matrix(2, 1, -2, 3, 4, 0, -6))
	expect(graph.Grad(graph.Sum(graph.ReLU(x)), x)[0], matrix(2, 1, 0, 1, 1, 0, 0))
	for _, unfused := range []bool{false, true} {
		requireAllClose(t, run(t, engine.Options{Unfused: unfused}, g, nil), want, 0)
	}
}
