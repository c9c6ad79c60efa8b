package engine_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

func TestTopKBreaksTiesByIDAndPickSkipsWhatIsMissing(t *testing.T) {
	nan, inf, minusZero := float32(math.NaN()), float32(math.Inf(1)), float32(math.Copysign(0, -1))
	scores := tensor.FromFloat32s([]float32{
		1, 3, 2, 3, -5,
		-1, minusZero, 0, minusZero, -2,
		inf, -nan, 7, nan, -inf,
		-inf, -inf, -inf, -4, -inf,
	}, 4, 5)
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		g := graph.New("choose")
		x := g.Input("x", tensor.Float32, fixed(4, 5)...)
		g.Output("ids", graph.TopK(x, 3))
		g.Output("picked", graph.Pick(x, g.Constant(tensor.FromInt32s([]int32{4, 5, -1, 0, 2, 2, 9, 3}, 4, 2))))
		got := run(t, engine.Options{Device: d}, g, engine.Tensors{"x": scores})
		if want := []int32{1, 3, 2, 1, 2, 3, 1, 3, 0, 3, 0, 1}; !slices.Equal(got["ids"].Int32s(), want) {
			t.Errorf("the ids are %v, want %v", got["ids"].Int32s(), want)
		}
		requireClose(t, "picked", got["picked"], tensor.FromFloat32s([]float32{-5, 0, 0, -1, 7, 7, 0, -4}, 4, 2), 0)
	})
}

// routedLayer has NaNs in its padding, and a quantized stack of weights beside one that trains.
func routedLayer(layout mesh.Layout) *graph.Graph {
	const experts, width, inner = 4, 6, 5
	g, rng := graph.New("layer"), rand.New(rand.NewPCG(1, 2))
	x := opcases.NaNPadded(g.Input("x", tensor.Float32, graph.Dynamic("tokens", 40), graph.Fixed(width)))
	router, up := g.Constant(random(rng, experts, width)), g.Constant(random(rng, experts*inner, width))
	codes, scales := graph.Quantize(g.Constant(random(rng, experts*width, inner)), tensor.Int8)
	scores := graph.MatMulT(x, router)
	ids := graph.TopK(scores, 2)
	weights := graph.Reshape(graph.Pick(scores, ids), x.Dim(0), graph.Fixed(2), graph.Fixed(1))
	hidden := graph.Mul(graph.Tanh(graph.RoutedMatMul(x, graph.Redistribute(up, layout), ids, experts)), weights)
	down := graph.Dequantize(graph.Redistribute(codes, layout), graph.Redistribute(scales, layout), tensor.Int8, inner)
	y := graph.RoutedSum(hidden, down, ids, experts)
	grads := graph.Grad(graph.SumSquares(y), router, up)
	g.Output("y", y)
	g.Output("router", grads[0])
	g.Output("up", grads[1])
	return g
}

func TestRoutedProductsAgreeAtAnyLengthAndWithTheExpertsSpread(t *testing.T) {
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		whole, spread := routedLayer(nil), routedLayer(mesh.Layout{"experts": mesh.Shard(0)})
		oracle, runner := start(t, engine.Options{Unfused: true}, whole), start(t, engine.Options{Device: d}, whole)
		var inputs engine.Tensors
		for _, tokens := range []int{0, 1, 40, 23} {
			inputs = engine.Tensors{"x": random(rand.New(rand.NewPCG(3, 4)), tokens, 6)}
			requireAllClose(t, must(runner.Run(whole, inputs))(t), must(oracle.Run(whole, inputs))(t), 2e-5)
		}
		if d != (engine.Device{}) {
			if _, ranks := openDevice(t); ranks < 2 {
				t.Skip("there is only one device")
			}
		}
		options := engine.Options{Device: d, Mesh: must(mesh.New(mesh.Axis{Name: "experts", Size: 2}))(t)}
		for _, got := range onEveryRank(t, options, spread, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) {
			return r.Run(spread, inputs)
		}) {
			requireAllClose(t, got, must(oracle.Run(whole, inputs))(t), 2e-5)
		}
	})
}

func TestRoutedOpsNameTheirFaults(t *testing.T) {
	for want, build := range map[string]func(x, weights, ids graph.Value){
		"not a stack of 5 matrices": func(x, w, ids graph.Value) { graph.RoutedMatMul(x, w, ids, 5) },
		"not a stack of 0 matrices": func(x, w, ids graph.Value) { graph.RoutedSum(x, w, ids, 0) },
		"inner sizes differ":        func(x, w, ids graph.Value) { graph.RoutedSum(graph.Slice(x, 1, 0, 2), w, ids, 4) },
		"neither a row for each":    func(_, w, ids graph.Value) { graph.RoutedMatMul(w, w, ids, 4) },
		"not int32[tokens k]":       func(x, w, _ graph.Value) { graph.RoutedMatMul(x, w, x, 4) },
		"an expert's 3 rows":        func(x, w, ids graph.Value) { graph.RoutedSection(x, w, ids, 4, graph.Range{End: 4}) },
		"cannot choose 7 of 6":      func(x, _, _ graph.Value) { graph.TopK(x, 7) },
		"with the same rows":        func(_, w, ids graph.Value) { graph.Pick(w, ids) },
	} {
		g := graph.New("faulty")
		build(g.Input("x", tensor.Float32, fixed(5, 6)...), g.Input("w", tensor.Float32, fixed(12, 6)...),
			g.Input("ids", tensor.Int32, fixed(5, 2)...))
		requireError(t, g.Err(), want)
	}
}
