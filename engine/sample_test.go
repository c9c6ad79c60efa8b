package engine_test

import (
	"cmp"
	"encoding/json/v2"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/tensor"
)

type sampling struct {
	Temperature, TopP, MinP, Penalty, Bias float32
	TopK                                   int32
}

const listed = 3

// startSampler returns a function that draws from the same logits with each of some keys, and lists as many tokens as a key says.
func startSampler(t *testing.T, d engine.Device, vocabulary, draws int) func(sampling, []float32, []int32, []int32) engine.Tensors {
	g, rows, count := graph.New("sample"), graph.Steady("rows", draws), graph.Dynamic("adjusted", 5)
	input := func(name string, dtype tensor.DType, dims ...graph.Dim) graph.Value {
		return graph.Broadcast(g.Input(name, dtype, dims...), append([]graph.Dim{rows}, dims...)...)
	}
	keys := g.Input("keys", tensor.Int32, rows)
	drawn := graph.Sample(input("logits", tensor.Float32, graph.Fixed(vocabulary)), graph.SampleOptions{
		Temperature: input("temperature", tensor.Float32), TopK: input("topK", tensor.Int32), Keys: keys,
		TopP: input("topP", tensor.Float32), MinP: input("minP", tensor.Float32), Adjusted: input("adjusted", tensor.Int32, count),
		Penalty: input("penalty", tensor.Float32, count), Bias: input("bias", tensor.Float32, count),
		LogScale: graph.Broadcast(g.Scalar(0.5), rows), Top: keys, MaxTop: listed,
	})
	g.Output("ids", drawn.IDs)
	g.Output("logProbs", drawn.LogProbs)
	g.Output("topIDs", drawn.TopIDs)
	g.Output("topLogProbs", drawn.TopLogProbs)
	runner := start(t, engine.Options{Device: d, Threads: 1}, g)
	return func(s sampling, logits []float32, adjusted, keys []int32) engine.Tensors {
		each := func(x float32) *tensor.Tensor { return floats(slices.Repeat([]float32{x}, len(adjusted))...) }
		return must(runner.Run(g, engine.Tensors{
			"logits": floats(logits...), "keys": ints(keys...), "temperature": tensor.Scalar(s.Temperature),
			"topK": tensor.FromInt32s([]int32{s.TopK}), "topP": tensor.Scalar(s.TopP), "minP": tensor.Scalar(s.MinP),
			"adjusted": ints(adjusted...), "penalty": each(s.Penalty), "bias": each(s.Bias),
		}))(t)
	}
}

func counting(n int) (keys []int32) {
	for key := range int32(n) {
		keys = append(keys, key)
	}
	return keys
}

// Each draw must be the best of transformers' scores plus the noise. There are enough to reach the last token of each cut.
func TestSamplingCutsAsTransformersDoes(t *testing.T) {
	var golden struct {
		Logits, LogProbs []float32
		Adjusted         []int32
		Cases            []struct {
			sampling
			Scores map[int32]float64
		}
	}
	check(t, json.Unmarshal(must(os.ReadFile("testdata/sample.json"))(t), &golden, json.MatchCaseInsensitiveNames(true)))
	if len(golden.Cases) == 0 {
		t.Fatal("the golden file has no cases")
	}
	keys, likeliest := counting(600), counting(len(golden.Logits))
	slices.SortFunc(likeliest, func(a, b int32) int { return cmp.Compare(golden.Logits[b], golden.Logits[a]) })
	draw := startSampler(t, engine.Device{}, len(golden.Logits), len(keys))
	for _, c := range golden.Cases {
		got := draw(c.sampling, golden.Logits, append(golden.Adjusted[:4:4], -1), keys)
		for key, id := range got["ids"].Int32s() {
			want, best := int32(-1), math.Inf(-1)
			for token, score := range c.Scores {
				w := (float64(kernel.Hash(uint32(key), uint32(token))) + 0.5) / (1 << 32)
				if noisy := score - math.Log(-math.Log1p(-w)); noisy > best {
					want, best = token, noisy
				}
			}
			if id != want || math.Abs(float64(got["logProbs"].Float32s()[key]-golden.LogProbs[id])) > 1e-5 {
				t.Fatalf("%+v draws %d at %v with key %d, want %d", c.sampling, id, got["logProbs"].Float32s()[key], key, want)
			}
		}
		want := []int32{-1, -1, -1, likeliest[0], -1, -1, likeliest[0], likeliest[1], -1}
		if lists := got["topIDs"].Int32s(); !slices.Equal(lists[:9], want) || !slices.Equal(lists[15:18], likeliest[:listed]) {
			t.Fatalf("the lists start with %v", lists[:18])
		}
		requireClose(t, "the list", floats(got["topLogProbs"].Float32s()[6:8]...),
			floats(golden.LogProbs[likeliest[0]], golden.LogProbs[likeliest[1]]), 1e-5)
	}
}

// The keys count up, which is the hardest case for the hash. The last token should come 30 times.
func TestDrawsFollowTheSoftmax(t *testing.T) {
	const draws = 30_000
	shares := []float64{0.5, 0.2, 0, 0.15, 0.1, 0.03, 0.015, 0.004, 0.001}
	var logits []float32
	for _, share := range shares {
		logits = append(logits, float32(2*math.Log(share)+7))
	}
	counts := make([]float64, len(shares))
	drawn := startSampler(t, engine.Device{}, len(shares), draws)(sampling{Temperature: 2, TopP: 1}, logits, nil, counting(draws))
	for _, id := range drawn["ids"].Int32s() {
		counts[id]++
	}
	for id, share := range shares {
		if math.Abs(counts[id]-draws*share) > 4*math.Sqrt(draws*share*(1-share)) {
			t.Errorf("token %d comes %v times, want about %v", id, counts[id], draws*share)
		}
	}
}

func TestSamplingAtItsLimits(t *testing.T) {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	// With this key, token 1 hashes to 0, and so has the most noise that there is: 22.9. With 24 bits that would be 17.3.
	luckiest := []int32{-1622125004}
	if hash := kernel.Hash(uint32(luckiest[0]), 1); hash != 0 {
		t.Fatalf("the key hashes to %#x", hash)
	}
	plain := sampling{Temperature: 1, TopP: 1}
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		draw := startSampler(t, d, 3, 4)
		for name, c := range map[string]struct {
			sampling
			logits   []float32
			adjusted []int32
			want     int32
		}{
			"one in a billion":    {plain, []float32{0, -20.5, -inf}, nil, 1},
			"beyond the noise":    {plain, []float32{0, -26, -inf}, nil, 0},
			"greedy tie":          {sampling{}, []float32{1, 2, 2}, nil, 1},
			"a tie with top-k":    {sampling{Temperature: 1, TopK: 1, TopP: 1}, []float32{2, 2, 1}, nil, 1},
			"a tie with top-p":    {sampling{Temperature: 1, TopP: 0.1}, []float32{2, 2, 1}, nil, 1},
			"a tiny temperature":  {sampling{Temperature: 1e-37, TopP: 0.9}, []float32{-300, 200, 300}, nil, 2},
			"a NaN":               {plain, []float32{0, 1, nan}, nil, -1},
			"an infinity":         {sampling{}, []float32{0, inf, 1}, nil, -1},
			"nothing":             {plain, []float32{-inf, -inf, -inf}, nil, -1},
			"all are banned":      {sampling{Penalty: 1, Bias: -inf}, []float32{0, 1, 2}, []int32{2, 0, 1}, -1},
			"the best are banned": {sampling{Penalty: 1, Bias: -inf}, []float32{0, 1, 2}, []int32{2, 1}, 0},
			"a bias of NaN":       {sampling{Penalty: 1, Bias: nan}, []float32{0, 1, 2}, []int32{0}, -1},
		} {
			if got := draw(c.sampling, c.logits, c.adjusted, luckiest)["ids"].Int32s()[0]; got != c.want {
				t.Errorf("%s: drew %d, want %d", name, got, c.want)
			}
		}
		if got := draw(plain, []float32{0, 1, 2}, nil, nil)["ids"]; len(got.Int32s()) > 0 {
			t.Errorf("no rows give %v", got)
		}
	})
}

func TestSampleWithoutOptionsTakesTheLikeliest(t *testing.T) {
	g := graph.New("greedy")
	drawn := graph.Sample(g.Constant(tensor.FromFloat32s([]float32{0, 3, 1, 5, 5, 5}, 2, 3)), graph.SampleOptions{})
	g.Output("ids", graph.Cast(drawn.IDs, tensor.Float32))
	requireClose(t, "ids", run(t, engine.Options{}, g, nil)["ids"], floats(1, 0), 0)
	drawn = graph.Sample(g.Constant(tensor.New(tensor.Float32, 1, 3)), graph.SampleOptions{
		Adjusted: g.Constant(tensor.FromInt32s([]int32{3}, 1, 1)),
	})
	g.Output("bad", drawn.IDs)
	_, err := start(t, engine.Options{}, g).Run(g, nil)
	requireError(t, err, "adjusted id 3, in row 0, is outside [0, 3)")
}
