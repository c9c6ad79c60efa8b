package selfcheck

import (
	"math"
	"math/rand/v2"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

const sampledRows, sampledIDs, mostAdjusted, mostListed = 200, 300, 3, 4

// sampling checks that the device draws the tokens that the CPU draws, under every mix of settings.
func sampling(t *Trial) error {
	g, rows, adjusted := graph.New("sampling"), graph.Steady("rows", sampledRows), graph.Dynamic("adjusted", mostAdjusted)
	floats := func(name string, more ...graph.Dim) graph.Value {
		return g.Input(name, tensor.Float32, append([]graph.Dim{rows}, more...)...)
	}
	ints := func(name string) graph.Value { return g.Input(name, tensor.Int32, rows) }
	drawn := graph.Sample(floats("logits", graph.Fixed(sampledIDs)), graph.SampleOptions{
		Temperature: floats("temperature"), TopK: ints("top_k"), TopP: floats("top_p"), MinP: floats("min_p"), Keys: ints("keys"),
		Adjusted: g.Input("adjusted", tensor.Int32, rows, adjusted),
		Penalty:  floats("penalty", adjusted), Bias: floats("bias", adjusted),
		LogScale: floats("log_scale"), Top: ints("top"), MaxTop: mostListed,
	})
	g.Output("ids", drawn.IDs)
	g.Output("log-probabilities", drawn.LogProbs)
	g.Output("listed ids", drawn.TopIDs)
	g.Output("listed log-probabilities", drawn.TopLogProbs)

	good := []engine.Tensors{
		samplingBatch(sampledRows, mostAdjusted), samplingBatch(20, 1), samplingBatch(1, 0), samplingBatch(0, 0),
	}
	bad := []engine.Tensors{withIndex(good[1], "adjusted", 5, sampledIDs), withIndex(good[1], "adjusted", 0, -2)}
	return t.runLikeTheCPU(g, within(opcases.Tolerances[tensor.Float32]), good, bad)
}

// samplingBatch has ties in every other row, and a few rows from which nothing can be drawn.
func samplingBatch(rows, adjusted int) engine.Tensors {
	rng, infinity := rand.New(rand.NewPCG(5, uint64(rows))), float32(math.Inf(1))
	logits := sample.Random(rng, rows, sampledIDs)
	for i, x := range logits.Float32s() {
		switch row, id := i/sampledIDs, i%sampledIDs; {
		case row == 2 || row == 3 && id > 1:
			x = -infinity
		case row == 4 && id == 9:
			x = infinity
		case row == 6 && id == 9:
			x = float32(math.NaN())
		case row%2 == 1:
			x = float32(math.Round(float64(x)))
		}
		logits.Float32s()[i] = 2 * x
	}
	ids, keys := make([]int32, rows*adjusted), make([]int32, rows)
	for i := range ids {
		ids[i] = max(-1, int32(i%adjusted+adjusted*(rng.IntN(sampledIDs/mostAdjusted)-10)))
	}
	for i := range keys {
		keys[i] = int32(rng.Uint32())
	}
	floats := func(choices ...float32) *tensor.Tensor {
		return tensor.FromFloat32s(drawFrom(rng, rows, choices), rows)
	}
	ints := func(choices ...int32) *tensor.Tensor { return opcases.Ints(drawFrom(rng, rows, choices)...) }
	perID := func(choices ...float32) *tensor.Tensor {
		return tensor.FromFloat32s(drawFrom(rng, len(ids), choices), rows, adjusted)
	}
	return engine.Tensors{
		"logits": logits, "keys": opcases.Ints(keys...), "temperature": floats(0, 0.5, 1, 3, 10),
		"top_k": ints(0, 0, 1, 2, 30, 1000), "top_p": floats(1, 1, 0.9, 0.4, 0), "min_p": floats(0, 0, 0, 0.3, 0.7, 1),
		"adjusted": tensor.FromInt32s(ids, rows, adjusted), "penalty": perID(1, 0.125, 2), "bias": perID(0, 5, -infinity),
		"log_scale": floats(1, 0.5), "top": ints(0, 1, mostListed, 100),
	}
}

func drawFrom[T any](rng *rand.Rand, count int, choices []T) []T {
	drawn := make([]T, count)
	for i := range drawn {
		drawn[i] = choices[rng.IntN(len(choices))]
	}
	return drawn
}
