package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/tensor"
)

type values = []graph.Value

// opCase builds one op over float inputs of the given shapes.
type opCase struct {
	name   string
	shapes [][]int
	build  func(x values) graph.Value
}

func unaryCase(name string, f func(graph.Value) graph.Value) opCase {
	return opCase{name, [][]int{{5, 7}}, func(x values) graph.Value { return f(x[0]) }}
}

func binaryCases(name string, f func(a, b graph.Value) graph.Value) []opCase {
	var cases []opCase
	for _, shape := range [][]int{{3, 4, 5}, {}, {5}, {3, 1, 1}, {3, 1, 5}} {
		cases = append(cases, opCase{fmt.Sprint(name, shape), [][]int{{3, 4, 5}, shape}, func(x values) graph.Value {
			return f(x[0], x[1])
		}})
	}
	return cases
}

func positive(x graph.Value) graph.Value { return graph.Add(graph.Mul(x, x), x.Graph().Scalar(0.5)) }

func attentionCase(name string, options graph.AttentionOptions) opCase {
	return opCase{name, [][]int{{7, 4, 6}, {7, 2, 6}, {7, 2, 6}}, func(x values) graph.Value {
		g := x[0].Graph()
		options.Keys = g.Constant(ints(9, 8, 7, 6, 5, 4, 3))
		return graph.Attention(x[0], x[1], x[2], g.Constant(ints(0, 1, 2, 0, 0, 1, 2)), options)
	}}
}

// cachedCase reads all three results. The cache has room beyond the new tokens.
func cachedCase(name string, options graph.AttentionOptions) opCase {
	return opCase{name, [][]int{{3, 4, 6}, {3, 2, 6}, {3, 2, 6}, {2, 6, 6}, {2, 6, 6}}, func(x values) graph.Value {
		out, k, v := graph.CachedAttention(x[0], x[1], x[2], x[0].Graph().Constant(ints(2, 3, 4)), x[3], x[4], options)
		return graph.Concat(0, graph.Reshape(out, k.Dims()...), k, v)
	}}
}

// cube is an opaque function with a gradient.
func cube(x graph.Value) graph.Value {
	wide := graph.Cast(x, tensor.Float32)
	return graph.Cast(graph.Opaque(graph.Function{
		Name: "cube", Results: []graph.Type{wide.Type()},
		Run: func(args, results []*tensor.Tensor) error {
			for i, x := range args[0].Float32s() {
				results[0].Float32s()[i] = x * x * x
			}
			return nil
		},
		Grad: func(args, _, dResults, dArgs []*tensor.Tensor) error {
			for i, x := range args[0].Float32s() {
				dArgs[0].Float32s()[i] = 3 * x * x * dResults[0].Float32s()[i]
			}
			return nil
		},
	}, wide)[0], x.DType())
}

// gradientOf is a case whose own gradient is a second derivative.
func gradientOf(c opCase) opCase {
	return opCase{"GradOf" + c.name, c.shapes, func(x values) graph.Value {
		return graph.Grad(graph.SumSquares(c.build(x)), x[0])[0]
	}}
}

var (
	someRows   = []graph.Range{{Start: 1, End: 3}, {Start: 4, End: 4}, {Start: 6, End: 9}}
	gatherCase = opCase{"Gather", [][]int{{6, 5}}, func(x values) graph.Value {
		return graph.Gather(x[0], x[0].Graph().Constant(ints(4, 0, 4, 5, 4, 1, 0)))
	}}
	layerNormCase = opCase{"LayerNorm", [][]int{{5, 9}, {9}, {9}}, func(x values) graph.Value {
		return graph.LayerNorm(x[0], x[1], x[2], 1e-5)
	}}
	lossCase = opCase{"LinearCrossEntropy", [][]int{{5, 6}, {11, 6}}, func(x values) graph.Value {
		return graph.LinearCrossEntropy(x[0], x[1], x[0].Graph().Constant(ints(10, 0, 3, 3, 7)), graph.LogitOptions{})
	}}
)

var opCases = slices.Concat(
	binaryCases("Add", graph.Add), binaryCases("Sub", graph.Sub), binaryCases("Mul", graph.Mul),
	binaryCases("Div", func(a, b graph.Value) graph.Value { return graph.Div(a, positive(b)) }),
	binaryCases("Maximum", graph.Maximum), binaryCases("Minimum", graph.Minimum),
	binaryCases("Select", func(a, b graph.Value) graph.Value { return graph.Select(graph.Less(a, b), graph.Neg(a), b) }),
	[]opCase{
		unaryCase("Abs", graph.Abs), unaryCase("Exp", graph.Exp), unaryCase("Sin", graph.Sin),
		unaryCase("Cos", graph.Cos), unaryCase("Tanh", graph.Tanh), unaryCase("Erf", graph.Erf),
		unaryCase("Sigmoid", graph.Sigmoid), unaryCase("ReLU", graph.ReLU), unaryCase("SiLU", graph.SiLU),
		unaryCase("GELU", graph.GELU), unaryCase("GELUTanh", graph.GELUTanh), unaryCase("Opaque", cube),
		unaryCase("SumSquares", graph.SumSquares),
		unaryCase("Sqrt", func(x graph.Value) graph.Value { return graph.Sqrt(positive(x)) }),
		unaryCase("Log", func(x graph.Value) graph.Value { return graph.Log(positive(x)) }),
		unaryCase("Sign", func(x graph.Value) graph.Value { return graph.Mul(x, graph.Sign(x)) }),
		unaryCase("Slice", func(x graph.Value) graph.Value { return graph.Slice(x, 1, 2, 6) }),
		unaryCase("SliceRows", func(x graph.Value) graph.Value { return graph.Slice(x, 0, 0, 3) }),
		unaryCase("SumAll", func(x graph.Value) graph.Value { return graph.Sum(x) }),
		unaryCase("SumRows", func(x graph.Value) graph.Value { return graph.Sum(x, 0) }),
		unaryCase("Max", func(x graph.Value) graph.Value { return graph.Max(x, -1) }),
		unaryCase("Dropout", func(x graph.Value) graph.Value {
			return graph.Dropout(x, x.Graph().Constant(ints(5, 4, 3, 2, 1)), 0.3)
		}),
		{"SumApart", [][]int{{3, 4, 5}}, func(x values) graph.Value { return graph.Sum(x[0], 0, 2) }},
		{"Transpose", [][]int{{3, 4, 5}}, func(x values) graph.Value { return graph.Transpose(x[0], 2, 0, 1) }},
		{"Reshape", [][]int{{6, 8}}, func(x values) graph.Value { return graph.Reshape(x[0], fixed(2, 3, 4, 2)...) }},
		{"Broadcast", [][]int{{3, 1, 5}}, func(x values) graph.Value { return graph.Broadcast(x[0], fixed(2, 3, 4, 5)...) }},
		{"Concat", [][]int{{3, 2}, {3, 0}, {3, 5}}, func(x values) graph.Value { return graph.Concat(1, x...) }},
		{"MatMul", [][]int{{5, 7}, {7, 3}}, func(x values) graph.Value { return graph.MatMul(x[0], x[1]) }},
		{"MatMulT", [][]int{{2, 5, 7}, {2, 3, 7}}, func(x values) graph.Value { return graph.MatMulT(x[0], x[1]) }},
		{"Epilogue", [][]int{{5, 7}, {7, 7}, {7}}, func(x values) graph.Value {
			return graph.Add(x[0], graph.Tanh(graph.Add(graph.MatMul(x[0], x[1]), x[2])))
		}},
		{"RMSNorm", [][]int{{5, 9}, {9}}, func(x values) graph.Value { return graph.RMSNorm(x[0], x[1], 1e-5) }},
		{"RoPE", [][]int{{5, 3, 8}, {5, 4}}, func(x values) graph.Value {
			angles := graph.Cast(x[1], tensor.Float32)
			return graph.RoPE(x[0], graph.Cos(angles), graph.Sin(angles))
		}},
		{"RoPEFixedAngles", [][]int{{5, 3, 8}}, func(x values) graph.Value {
			angles := x[0].Graph().Constant(random(rand.New(rand.NewPCG(1, 1)), 5, 4))
			return graph.RoPE(x[0], graph.Cos(angles), graph.Sin(angles))
		}},
		{"SumOfProducts", [][]int{{5, 7}, {3, 7}, {5, 2}, {2, 3}}, func(x values) graph.Value {
			return graph.Add(graph.MatMulT(x[0], x[1]), graph.MatMul(x[2], x[3]))
		}},
		{"ReplaceRows", [][]int{{9, 4}, {5, 4}}, func(x values) graph.Value {
			return graph.ReplaceRows(x[0], x[1], someRows...)
		}},
		{"PartlyFrozen", [][]int{{5, 4}, {6, 4}}, func(x values) graph.Value {
			g := x[0].Graph()
			frozen := graph.Cast(g.Constant(random(rand.New(rand.NewPCG(1, 1)), 9, 4).To(tensor.BFloat16)), x[0].DType())
			table, ids := graph.ReplaceRows(frozen, x[0], someRows...), g.Constant(ints(1, 0, 8, 2, 5, 1))
			hidden := graph.MatMul(graph.Scale(graph.MatMulT(graph.Add(x[1], graph.Gather(table, ids)), table), 0.1), table)
			return graph.LinearCrossEntropy(hidden, table, ids, graph.LogitOptions{})
		}},
		gatherCase, layerNormCase, lossCase, attentionCase("Attention", graph.AttentionOptions{}),
		attentionCase("AttentionDropout", graph.AttentionOptions{Dropout: 0.25}),
		attentionCase("AttentionWindow", graph.AttentionOptions{Window: 2, SoftCap: 1.5}),
		cachedCase("CachedAttention", graph.AttentionOptions{}),
		cachedCase("CachedAttentionWindow", graph.AttentionOptions{Window: 2, SoftCap: 1.5}),
		{"OneRow", [][]int{{1, 7}, {3, 7}, {1, 2}, {2, 3}}, func(x values) graph.Value {
			return graph.Add(graph.MatMulT(x[0], x[1]), graph.MatMul(x[2], x[3]))
		}},
		{"CappedLogits", lossCase.shapes, func(x values) graph.Value {
			labels := x[0].Graph().Constant(ints(10, 0, 3, 3, 7))
			return graph.LinearCrossEntropy(x[0], x[1], labels, graph.LogitOptions{SoftCap: 2})
		}},
		gradientOf(gatherCase), gradientOf(layerNormCase), gradientOf(lossCase),
		gradientOf(attentionCase("Attention", graph.AttentionOptions{})), gradientOf(unaryCase("SiLU", graph.SiLU)),
	},
)

// addOutputs outputs y, a random weighted sum of it, and that sum's gradient by each of xs.
func addOutputs(y graph.Value, xs values) {
	g := y.Graph()
	var shape []int
	for _, dim := range y.Dims() {
		shape = append(shape, dim.Size())
	}
	total := graph.Sum(graph.Mul(graph.Cast(y, tensor.Float32), g.Constant(random(rand.New(rand.NewPCG(7, 7)), shape...))))
	g.Output("y", y)
	g.Output("total", total)
	for i, grad := range graph.Grad(total, xs...) {
		g.Output(fmt.Sprint("dx", i), grad)
	}
}

// graph returns the case and its gradients over inputs of one type.
func (c opCase) graph(dtype tensor.DType) (*graph.Graph, engine.Tensors) {
	g, inputs, rng := graph.New(c.name), engine.Tensors{}, rand.New(rand.NewPCG(3, 4))
	var xs values
	for i, shape := range c.shapes {
		name := fmt.Sprint("x", i)
		// Values that every float type holds exactly give each type the same problem.
		inputs[name] = random(rng, shape...).To(tensor.BFloat16).To(dtype)
		xs = append(xs, g.Input(name, dtype, fixed(shape...)...))
	}
	addOutputs(c.build(xs), xs)
	return g, inputs
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	for _, c := range opCases {
		t.Run(c.name, func(t *testing.T) {
			g, inputs := c.graph(tensor.Float32)
			runner := start(t, engine.Options{Threads: 1}, g)
			total := func() float64 { return float64(must(runner.Run(g, inputs))(t)["total"].Float32s()[0]) }
			rng := rand.New(rand.NewPCG(5, 6))
			for i, shape := range c.shapes { // unrounded values, which do not tie
				inputs[fmt.Sprint("x", i)] = random(rng, shape...)
			}
			outputs := must(runner.Run(g, inputs))(t)
			for i, shape := range c.shapes {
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

var typeTolerances = map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.Float16: 5e-3, tensor.BFloat16: 4e-2}

// The decompositions are the oracle of the composites, and float32 that of the other types.
func TestEveryOpAgreesAcrossTypesAndCompilation(t *testing.T) {
	for _, c := range opCases {
		g, inputs := c.graph(tensor.Float32)
		want := run(t, engine.Options{Unfused: true}, g, inputs)
		delete(want, "total")
		for dtype, tolerance := range typeTolerances {
			for _, unfused := range []bool{false, true} {
				t.Run(fmt.Sprint(c.name, "/", dtype, "/unfused=", unfused), func(t *testing.T) {
					g, inputs := c.graph(dtype)
					got := run(t, engine.Options{Unfused: unfused}, g, inputs)
					for name := range want {
						requireClose(t, name, got[name].To(tensor.Float32), want[name], tolerance)
					}
				})
			}
		}
	}
}

func TestTheCasesCoverTheOpTable(t *testing.T) {
	var listing strings.Builder
	for _, c := range opCases {
		g, _ := c.graph(tensor.BFloat16)
		listing.WriteString((*ir.Builder)(g).Func().String())
	}
	// Variables, meshes and quantization have tests of their own, and only the compiler makes the rest.
	elsewhere := []ir.Op{
		ir.Read, ir.Write, ir.SumBatches, ir.Redistribute, ir.Quantize, ir.Dequantize, ir.RoundRandom,
		ir.GEMM, ir.Fused, ir.Chunk, ir.Lead, ir.AllGather, ir.AllReduce, ir.Post, ir.Await, ir.AwaitSum,
	}
	for op := range ir.OpCount {
		used := strings.Contains(listing.String(), op.String()+"(") || strings.Contains(listing.String(), op.String()+"{")
		if !used && !slices.Contains(elsewhere, op) {
			t.Errorf("no case uses %v", op)
		}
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
