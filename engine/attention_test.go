package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// attentionForm is a choice of options and sizes.
type attentionForm struct {
	window, chunk, blockSize int
	keySize, valueSize       int
	sinks, branches          bool
}

// graph has the output and all the gradients, for documents of those lengths.
func (f attentionForm) graph(documents ...int) *graph.Graph {
	return f.graphAt(sample.Positions(documents...))
}

func (f attentionForm) graphAt(positions []int32) *graph.Graph {
	g, rng := graph.New("attention"), rand.New(rand.NewPCG(1, 2))
	heads := func(count, size int) graph.Value { return g.Constant(random(rng, len(positions), count, size)) }
	xs := values{heads(2, f.keySize), heads(1, f.keySize), heads(1, f.valueSize)}
	options := graph.AttentionOptions{Window: f.window, Chunk: f.chunk, BlockSize: f.blockSize, Branches: f.branches}
	options.SoftCap = float64(f.window % 2 * 3)
	if f.sinks {
		options.Sinks = g.Constant(random(rng, 2))
		xs = append(xs, options.Sinks)
	}
	if f.blockSize > 0 {
		var picks []int32
		for _, position := range positions {
			finished := (position + 1) / int32(f.blockSize)
			picks = append(picks, rng.Int32N(max(1, finished)), rng.Int32N(finished+3)-1, rng.Int32N(finished+3)-1)
		}
		options.Blocks = g.Constant(tensor.FromInt32s(picks, len(positions), 3))
	}
	opcases.AddOutputs("", graph.Attention(xs[0], xs[1], xs[2], g.Constant(ints(positions...)), options), xs)
	return g
}

// Windows, chunks and blocks end inside, at the edge of and beyond the kernel's tiles, and threads change how it splits the work.
func TestAttentionMatchesTheDecompositionOverManyTiles(t *testing.T) {
	forms := []attentionForm{
		{chunk: 100, window: 70, keySize: 24, valueSize: 8, sinks: true},
		{chunk: 64, keySize: 8, valueSize: 40},
		{blockSize: 4, keySize: 8, valueSize: 8},
		{blockSize: 7, keySize: 8, valueSize: 8, sinks: true},
		{keySize: 512, valueSize: 512},
	}
	for _, window := range []int{1, 20, 64, 65, 129, 1000} {
		forms = append(forms, attentionForm{window: window, keySize: 8, valueSize: 8})
	}
	for _, form := range forms {
		t.Run(fmt.Sprint(form), func(t *testing.T) {
			g := form.graph(230, 1, 70)
			got := run(t, engine.Options{Threads: 1}, g, nil)
			requireAllClose(t, got, run(t, engine.Options{Unfused: true}, g, nil), 1e-5)
			requireAllClose(t, run(t, engine.Options{Threads: 8}, g, nil), got, 0)
		})
	}
}

// spans returns the positions from each even-numbered bound up to the next bound.
func spans(bounds ...int32) (positions []int32) {
	for span := range slices.Chunk(bounds, 2) {
		for position := span[0]; position < span[1]; position++ {
			positions = append(positions, position)
		}
	}
	return positions
}

// The branches start inside, at the edge of and at the end of tiles, chunks and trunks, and some outgrow their trunks.
func TestBranchesAttendAlikeEverywhere(t *testing.T) {
	positions := spans(0, 150, 70, 160, 128, 131, 1, 3, 150, 152, 100, 101, 0, 1, 0, 5, 2, 80)
	for _, form := range []attentionForm{
		{}, {window: 1}, {window: 21}, {window: 65, sinks: true}, {chunk: 64}, {chunk: 100, window: 70},
	} {
		form.branches, form.keySize, form.valueSize = true, 8, 4
		t.Run(fmt.Sprint(form), func(t *testing.T) {
			g := form.graphAt(positions)
			got := run(t, engine.Options{Threads: 1}, g, nil)
			requireAllClose(t, got, run(t, engine.Options{Unfused: true}, g, nil), 1e-5)
			requireAllClose(t, run(t, engine.Options{Threads: 8}, g, nil), got, 0)
			d, _ := openDevice(t)
			requireAllClose(t, run(t, engine.Options{Device: d.WithBlocks(32)}, g, nil), got, 1e-5)
		})
	}
}

func TestBranchesMustStartInTheirTrunk(t *testing.T) {
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		g, tokens := graph.New("attention"), graph.Dynamic("tokens", 8)
		x := graph.Broadcast(g.Scalar(1), tokens, graph.Fixed(1), graph.Fixed(4))
		g.Output("out", graph.Attention(x, x, x, g.Input("positions", tensor.Int32, tokens), graph.AttentionOptions{Branches: true}))
		for want, positions := range map[string][]int32{
			"<nil>":                   {0, 1, 2, 1, 3, 4, 1},
			"token 0 has position 1":  {1, 2},
			"token 2 has position 3":  {0, 1, 3},
			"token 2 has position -1": {0, 1, -1},
			"token 6 has position 3":  {0, 1, 1, 2, 3, 4, 3},
			"token 5 has position 2":  {0, 1, 2, 3, 0, 2},
		} {
			_, err := start(t, engine.Options{Device: d}, g).Run(g, engine.Tensors{"positions": ints(positions...)})
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%v gives %v, want %s", positions, err, want)
			}
		}
	})
}

// The documents start anywhere in the device's blocks, and so do their picked blocks.
func TestDeviceAttendsToPickedBlocksInChunks(t *testing.T) {
	d, _ := openDevice(t)
	g := attentionForm{chunk: 45, blockSize: 5, keySize: 8, valueSize: 4, sinks: true}.graph(3, 70, 1, 29)
	requireAllClose(t, run(t, engine.Options{Device: d.WithBlocks(16)}, g, nil), run(t, engine.Options{}, g, nil), 1e-5)
}

// Small whole numbers make every score exact, and many of them tie. The longest document has several tiles of blocks.
func TestBlocksArePickedAlikeEverywhere(t *testing.T) {
	const blockSize, count = 2, 5
	positions, rng := sample.Positions(3, 550, 1, 40), rand.New(rand.NewPCG(1, 2))
	g, tokens := graph.New("picks"), graph.Dynamic("tokens", 600)
	whole := func(x graph.Value) graph.Value { return opcases.NaNPadded(graph.Sign(x)) }
	q := g.Input("q", tensor.Float32, tokens, graph.Fixed(2), graph.Fixed(32))
	k := g.Input("k", tensor.Float32, tokens, graph.Fixed(32))
	picks := graph.PickBlocks(whole(q), whole(k), g.Input("positions", tensor.Int32, tokens), blockSize, count)
	g.Output("picks", graph.Cast(picks, tensor.Float32))
	inputs := engine.Tensors{
		"q": random(rng, len(positions), 2, 32), "k": random(rng, len(positions), 32), "positions": ints(positions...),
	}
	want := run(t, engine.Options{Unfused: true}, g, inputs)
	if second := want["picks"].Float32s()[count:][:count]; !slices.Equal(second, []float32{0, -1, -1, -1, -1}) {
		t.Errorf("the token that ends the first block picks %v", second)
	}
	requireAllClose(t, run(t, engine.Options{Threads: 3}, g, inputs), want, 0)
	d, _ := openDevice(t)
	requireAllClose(t, run(t, engine.Options{Device: d.WithBlocks(256)}, g, inputs), want, 0)
}
