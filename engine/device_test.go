package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/tooltest"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// This is the conformance suite: what the XLA back end gives against what the CPU's does.

const mostRanks = 12

// openDevice also returns how many ranks it can have.
func openDevice(t *testing.T) (engine.Device, int) {
	t.Helper()
	d, err := engine.OpenDevice(tooltest.Device(), mostRanks)
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	return d, len(must(xla.Open(d.String(), mostRanks))(t).Units())
}

// onEachDevice runs a test of the engine's own behaviour on both back ends.
func onEachDevice(t *testing.T, test func(*testing.T, engine.Device)) {
	t.Run("cpu", func(t *testing.T) { test(t, engine.Device{}) })
	t.Run("device", func(t *testing.T) {
		d, _ := openDevice(t)
		test(t, d)
	})
}

func TestDeviceComputesEveryOpAndGradientInEveryType(t *testing.T) {
	d, _ := openDevice(t)
	for _, c := range opCases {
		for dtype, tolerance := range typeTolerances {
			t.Run(fmt.Sprint(c.name, "/", dtype), func(t *testing.T) {
				t.Parallel()
				g, inputs := c.graph(dtype)
				got, want := run(t, engine.Options{Device: d.WithBlocks(3)}, g, inputs), run(t, engine.Options{Threads: 1}, g, inputs)
				delete(got, "total")
				delete(want, "total")
				requireAllClose(t, got, want, tolerance)
			})
		}
	}
}

func TestDeviceKeepsTheBitsOfStoredFormats(t *testing.T) {
	d, _ := openDevice(t)
	const rows, columns = 7, 131
	x := random(rand.New(rand.NewPCG(1, 2)), rows, columns)
	for i := range x.Float32s() {
		x.Float32s()[i] *= []float32{1, 0, 1e-20, 1e20, 3, 1, 1}[i/columns]
	}
	x.Float32s()[5*columns], x.Float32s()[7*columns-1] = float32(math.Inf(-1)), 1e9
	g := graph.New("formats")
	in := g.Input("x", tensor.Float32, fixed(rows, columns)...)
	for _, format := range []tensor.Quantization{tensor.NF4, tensor.Int8, tensor.E4M3, tensor.UE5M3} {
		codes, scales := graph.Quantize(in, format)
		g.Output(fmt.Sprint(format, " scales"), scales)
		g.Output(fmt.Sprint(format, " codes"), graph.Slice(codes, 0, 0, 5))
		g.Output(fmt.Sprint(format, " values"), graph.Slice(graph.Dequantize(codes, scales, format, columns), 0, 0, 5))
	}
	keys := g.Constant(ints(9, -8, 7, 1<<30, 5, 4, 3))
	g.Output("rounded", graph.RoundStochastically(in, g.Constant(tensor.FromInt32s([]int32{-5})), 7))
	g.Output("dropped", graph.Sign(graph.Dropout(in, keys, 0.4)))
	got, want := run(t, engine.Options{Device: d}, g, engine.Tensors{"x": x}), run(t, engine.Options{}, g, engine.Tensors{"x": x})
	for name := range want {
		if !slices.Equal(got[name].Bytes(), want[name].Bytes()) {
			t.Errorf("%s is\n%x, want\n%x", name, got[name].Bytes(), want[name].Bytes())
		}
	}
}

// tinyModel has each op that mixes tokens or labels. Its padding, which starts as zeros, turns into NaNs at once.
func tinyModel(tokenBound, width, layers int, split mesh.Layout) *graph.Graph {
	g, tokens, labels := graph.New("model"), graph.Dynamic("tokens", tokenBound), graph.Dynamic("labels", tokenBound)
	rng := rand.New(rand.NewPCG(1, 2))
	weight := func(shape ...int) graph.Value { return graph.Scale(g.Constant(random(rng, shape...)), 0.3) }
	in, positions := g.Input("x", tensor.Float32, tokens, graph.Fixed(width)), g.Input("positions", tensor.Int32, tokens)
	table := weight(11, width)
	x, weights := graph.Mul(in, graph.Div(in, in)), values{table}
	for range layers {
		w, gain := weight(width, width), weight(width)
		weights = append(weights, w, gain)
		g.Block(func() {
			h := graph.RMSNorm(graph.Redistribute(x, split), gain, 0)
			h = graph.Reshape(graph.Tanh(graph.MatMul(graph.Tanh(graph.MatMul(h, w)), w)), tokens, graph.Fixed(2), graph.Fixed(width/2))
			x = graph.Add(x, graph.Reshape(graph.Attention(h, h, h, positions, graph.AttentionOptions{Window: 150}), x.Dims()...))
		})
	}
	picked := graph.Gather(graph.Redistribute(x, split), g.Input("at", tensor.Int32, labels))
	targets := g.Input("labels", tensor.Int32, labels)
	loss := graph.Sum(graph.LinearCrossEntropy(picked, graph.Redistribute(table, split), targets, graph.LogitOptions{}))
	g.Output("loss", loss)
	g.Output("largest", graph.Max(x, 0))
	for i, grad := range graph.Grad(loss, weights...) {
		g.Output(fmt.Sprint("gradient ", i), grad)
	}
	return g
}

func tinyBatch(width int, documents ...int) engine.Tensors {
	var positions, at, labels []int32
	for _, length := range documents {
		for i := range int32(length) {
			if positions = append(positions, i); i%3 > 0 {
				at, labels = append(at, int32(len(positions)-1)), append(labels, i%11)
			}
		}
	}
	x := random(rand.New(rand.NewPCG(3, 4)), len(positions), width)
	return engine.Tensors{"x": x, "positions": ints(positions...), "at": ints(at...), "labels": ints(labels...)}
}

func TestDeviceIgnoresPaddingAtAnyLength(t *testing.T) {
	d, ranks := openDevice(t)
	for _, count := range []int{1, 3}[:min(ranks/3+1, 2)] {
		options := engine.Options{Device: d.WithBlocks(48), Recompute: true, Mesh: newMesh(t, mesh.Axis{Name: "tp", Size: count})}
		g, whole := tinyModel(400, 8, 1, mesh.Layout{"tp": mesh.Shard(0)}), tinyModel(400, 8, 1, nil)
		batches := [][]int{{}, {1}, {100, 28}, {5, 200, 1, 190}, {2, 3}}
		got := onEveryRank(t, options, g, func(r *engine.Runner, _ *engine.Rank) (all []engine.Tensors, err error) {
			for _, documents := range batches {
				outputs, err := r.Run(g, tinyBatch(8, documents...))
				if all = append(all, outputs); err != nil {
					return nil, err
				}
			}
			return all, nil
		})
		for i, documents := range batches {
			requireAllClose(t, got[count-1][i], run(t, engine.Options{}, whole, tinyBatch(8, documents...)), 2e-5)
		}
	}
}

func TestDeviceMemoryIsLinearAndRecomputationSavesIt(t *testing.T) {
	d, _ := openDevice(t)
	workspace := func(tokens, layers int, recompute bool) float64 {
		options := engine.Options{Device: d, Recompute: recompute}
		return float64(must(engine.Compile(options, tinyModel(tokens, 64, layers, nil)))(t).Memory().Workspace)
	}
	if short, long := workspace(4096, 1, false), workspace(16384, 1, false); long > 4.2*short || long < 1.5*short {
		t.Errorf("four times the tokens take %.0f bytes, after %.0f", long, short)
	}
	if kept, redone := workspace(16384, 8, false), workspace(16384, 8, true); redone > 0.7*kept {
		t.Errorf("recomputation takes %.0f bytes, and keeping all %.0f", redone, kept)
	}
}

// drawn runs a property for fewer draws than rapid would, since each compiles. It passes over meshes that the machine is
// too small for.
func drawn(t *testing.T, draws int, property func(t *rapid.T, options engine.Options)) {
	d, ranks := openDevice(t)
	rapid.Check(t, func(r *rapid.T) {
		if m := drawMesh(r); m.Size() <= ranks && (draws > 0 || t.Failed()) {
			draws--
			property(r, engine.Options{Device: d.WithBlocks(4), Mesh: m})
		}
	})
}

func TestDeviceRedistributes(t *testing.T) { drawn(t, 40, redistributes) }

func TestDeviceComputesEveryOpUnderAnyLayout(t *testing.T) { drawn(t, 6, computesOpsUnderLayouts) }

func TestDeviceRunsRandomPrograms(t *testing.T) { drawn(t, 15, runsARandomProgram) }

func TestDeviceReportsALateErrorAndCannotBeReproducible(t *testing.T) {
	d, _ := openDevice(t)
	g, v := graph.New("silent"), graph.NewVariable("v", tensor.Float32, 1, 2)
	g.Write(v, graph.Gather(g.Read(v), g.Input("row", tensor.Int32, graph.Fixed(1))))
	runner := start(t, engine.Options{Device: d}, g)
	must(runner.Run(g, engine.Tensors{"row": ints(5)}))(t)
	_, err := runner.Get(v)
	requireError(t, err, "index 5, at position 0, is outside [0, 1)")
	_, err = engine.Compile(engine.Options{Device: d, Reproducible: true}, g)
	requireError(t, err, "order of its sums")
}
