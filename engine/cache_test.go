package engine_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

const (
	cachedSequences, longestCached = 3, 40
	cachedHeads, cachedSize        = 4, 4
	cachedWidth                    = cachedHeads * cachedSize
)

// A cache has the variables of each op that keeps something.
type cache struct {
	pageSize                                        int
	keys, values, blockKeys, rows, deltas, matrices *graph.Variable
}

func (c *cache) width() int { return (longestCached + c.pageSize - 1) / c.pageSize }

func (c *cache) pages() int { return cachedSequences*c.width() + 1 }

func (c *cache) variables() []*graph.Variable {
	return []*graph.Variable{c.keys, c.values, c.blockKeys, c.rows, c.deltas, c.matrices}
}

func newCache(pageSize int) *cache {
	c := &cache{pageSize: pageSize}
	c.keys = graph.NewVariable("keys", tensor.Float32, c.pages(), 2, cachedSize, pageSize)
	c.values = graph.NewVariable("values", tensor.Float32, c.pages(), 2, pageSize, cachedSize)
	c.blockKeys = graph.NewVariable("blockKeys", tensor.Float32, c.pages(), pageSize, cachedSize)
	c.rows = graph.NewVariable("rows", tensor.Float32, cachedSequences+1, 3, cachedWidth)
	c.deltas = graph.NewVariable("deltas", tensor.Float32, cachedSequences+1, cachedHeads, cachedSize, cachedSize)
	c.matrices = graph.NewVariable("matrices", tensor.Float32, c.deltas.Shape()...)
	return c
}

// mixers returns a graph with each op that crosses tokens, side by side. Without a cache it takes whole documents.
func mixers(c *cache, oneSequence bool) *graph.Graph {
	g, rng := graph.New(fmt.Sprint("one sequence: ", oneSequence)), rand.New(rand.NewPCG(1, 2))
	tokens := graph.Steady("tokens", longestCached)
	x := opcases.NaNPadded(g.Input("x", tensor.Float32, tokens, graph.Fixed(cachedWidth)))
	positions, weight := g.Input("positions", tensor.Int32, tokens), g.Constant(random(rng, cachedWidth, 4))
	q := graph.Reshape(x, tokens, graph.Fixed(cachedHeads), graph.Fixed(cachedSize))
	k, v := graph.Scale(graph.Tanh(graph.Slice(q, 1, 0, 2)), 0.5), graph.Slice(q, 1, 2, 4)
	blockKey, beta := graph.Sum(k, 1), graph.Sigmoid(graph.Sum(q, 2))
	decay, conv := graph.Scale(beta, -0.1), graph.ConvOptions{Bias: g.Constant(random(rng, cachedWidth)), SiLU: true}
	picked, window := graph.AttentionOptions{BlockSize: 3}, graph.AttentionOptions{Window: 7, Sinks: g.Constant(floats(1, 0, -1, 2))}
	ys := make(values, 5)
	if c == nil {
		picked.Blocks = graph.PickBlocks(q, blockKey, positions, picked.BlockSize, 2)
		ys[0], ys[1] = graph.Attention(q, k, v, positions, picked), graph.Attention(q, k, v, positions, window)
		ys[2], ys[3] = graph.DeltaRule(v, k, q, decay, beta, positions), graph.StateSpace(v, k, q, decay, positions)
		ys[4] = graph.CausalConv(x, weight, positions, conv)
	} else {
		rows := map[bool]graph.Dim{true: graph.Fixed(1), false: tokens}[oneSequence]
		pages, slots := g.Input("pages", tensor.Int32, rows, graph.Dynamic("width", c.width())), g.Input("slots", tensor.Int32, rows)
		next := make(values, 6)
		picked.Blocks, next[2] = graph.PagedPickBlocks(q, blockKey, positions, pages, g.Read(c.blockKeys), picked.BlockSize, 2)
		ys[0], next[0], next[1] = graph.PagedAttention(q, k, v, positions, pages, g.Read(c.keys), g.Read(c.values), picked)
		ys[1] = graph.AttendToPages(q, positions, pages, next[0], next[1], window)
		ys[2], next[4] = graph.SlottedDeltaRule(v, k, q, decay, beta, positions, slots, g.Read(c.deltas))
		ys[3], next[5] = graph.SlottedStateSpace(v, k, q, decay, positions, slots, g.Read(c.matrices))
		ys[4], next[3] = graph.SlottedCausalConv(x, weight, positions, slots, g.Read(c.rows), conv)
		for i, variable := range c.variables() {
			g.Write(variable, next[i])
		}
	}
	ys[4] = graph.Reshape(ys[4], q.Dims()...)
	g.Output("y", graph.Concat(1, ys...))
	return g
}

// A decoder runs the mixers over some sequences, and collects their results.
type decoder struct {
	*cache
	runner      *engine.Runner
	read, step  *graph.Graph
	xs, ys      [][]float32
	done, slots []int
	owned       []int // the pages of one sequence after another
}

func startDecoder(t *testing.T, options engine.Options, pageSize int) *decoder {
	d := &decoder{cache: newCache(pageSize)}
	d.read, d.step = mixers(d.cache, true), mixers(d.cache, false)
	d.runner = start(t, options, d.read, d.step)
	return d
}

// run takes a token from each of the sequences. Its page table has -1 for the pages that are not yet in use.
func (d *decoder) run(t *testing.T, g *graph.Graph, sequences []int, tokens, spareWidth int) {
	var x []float32
	var positions, slots, pages []int32
	width := 0
	for _, s := range sequences {
		width = max(width, min(d.width(), (d.done[s]+tokens+d.pageSize-1)/d.pageSize+spareWidth))
	}
	for _, s := range sequences {
		x, slots = append(x, d.xs[s][d.done[s]*cachedWidth:][:tokens*cachedWidth]...), append(slots, int32(d.slots[s]))
		for range tokens {
			positions = append(positions, int32(d.done[s]))
			d.done[s]++
		}
		pages = append(pages, slices.Repeat([]int32{-1}, width)...)
		for i := 0; i*d.pageSize < d.done[s]; i++ {
			pages[len(pages)-width+i] = int32(d.owned[s*d.width()+i])
		}
	}
	y := must(d.runner.Run(g, engine.Tensors{
		"x": tensor.FromFloat32s(x, len(positions), cachedWidth), "positions": ints(positions...),
		"slots": ints(slots...), "pages": tensor.FromInt32s(pages, len(sequences), width),
	}))(t)["y"].Float32s()
	for i, s := range sequences {
		d.ys[s] = append(d.ys[s], y[i*len(y)/len(sequences):(i+1)*len(y)/len(sequences)]...)
	}
}

// decode starts from a cache of NaNs, and chooses the pages, the slots and the runs at random. It first reads up to
// that many tokens of each sequence at once.
func (d *decoder) decode(t *testing.T, rng *rand.Rand, xs [][]float32, prompts int) *tensor.Tensor {
	for _, v := range d.variables() {
		check(t, d.runner.Set(v, tensor.FromFloat32s(slices.Repeat([]float32{float32(math.NaN())}, v.Shape().Len()), v.Shape()...)))
	}
	d.xs, d.ys, d.done = xs, make([][]float32, len(xs)), make([]int, len(xs))
	d.slots, d.owned = rng.Perm(cachedSequences+1), rng.Perm(d.pages())
	left := func(s int) int { return len(xs[s])/cachedWidth - d.done[s] }
	for s := range xs {
		d.run(t, d.read, []int{s}, min(prompts, left(s)), 0)
	}
	for {
		waiting := slices.DeleteFunc(rng.Perm(len(xs)), func(s int) bool { return left(s) == 0 })
		switch {
		case len(waiting) == 0:
			return floats(slices.Concat(d.ys...)...)
		case rng.IntN(3) == 0:
			d.run(t, d.read, waiting[:1], rng.IntN(left(waiting[0])+1), rng.IntN(3))
		default:
			d.run(t, d.step, waiting[:rng.IntN(len(waiting)+1)], 1, rng.IntN(3))
		}
	}
}

// wholeSequences returns random sequences, and what the mixers make of them without a cache.
func wholeSequences(t *testing.T) (xs [][]float32, want *tensor.Tensor) {
	g, rng := mixers(nil, true), rand.New(rand.NewPCG(3, 4))
	runner, all := start(t, engine.Options{}, g), []float32{}
	for _, length := range []int{longestCached, 2, 19} {
		x := random(rng, length, cachedWidth)
		y := must(runner.Run(g, engine.Tensors{"x": x, "positions": ints(sample.Positions(length)...)}))(t)["y"]
		xs, all = append(xs, x.Float32s()), append(all, y.Float32s()...)
	}
	return xs, floats(all...)
}

func TestTheDecompositionsContinueSequencesInACache(t *testing.T) {
	xs, want := wholeSequences(t)
	d := startDecoder(t, engine.Options{Unfused: true, Threads: 1}, 6)
	requireClose(t, "y", d.decode(t, rand.New(rand.NewPCG(5, 6)), xs, 0), want, 1e-5)
}

func TestRanksKeepTheirOwnHeadsOfACache(t *testing.T) {
	xs, want := wholeSequences(t)
	c, heads := newCache(longestCached), mesh.Layout{"tensor": mesh.Shard(1)}
	g, options := mixers(c, true), engine.Options{Mesh: newMesh(t, mesh.Axis{Name: "tensor", Size: 2})}
	options.Layouts = map[*graph.Variable]mesh.Layout{
		c.keys: heads, c.values: heads, c.deltas: heads, c.matrices: heads, c.rows: {"tensor": mesh.Shard(2)},
	}
	got := onEveryRank(t, options, g, func(r *engine.Runner, _ *engine.Rank) (outputs engine.Tensors, err error) {
		for position := int32(0); position < 9 && err == nil; position++ {
			outputs, err = r.Run(g, engine.Tensors{
				"x": tensor.FromFloat32s(xs[0][position*cachedWidth:][:cachedWidth], 1, cachedWidth), "positions": ints(position),
				"slots": ints(1), "pages": tensor.FromInt32s([]int32{2}, 1, 1),
			})
		}
		return outputs, err
	})[1]["y"].Float32s()
	requireClose(t, "the ninth token's y", floats(got...), floats(want.Float32s()[8*len(got):9*len(got)]...), 1e-5)
}

func TestASequencesBitsOnTheCPUDependOnNothingElse(t *testing.T) {
	xs, want := wholeSequences(t)
	rng := rand.New(rand.NewPCG(7, 8))
	for _, pageSize := range []int{1, 5, 16} {
		first := startDecoder(t, engine.Options{Threads: 1}, pageSize).decode(t, rng, xs, longestCached)
		requireClose(t, "y", first, want, 1e-5)
		d := startDecoder(t, engine.Options{Threads: 3}, pageSize)
		for range 8 {
			requireClose(t, fmt.Sprint("y with pages of ", pageSize), d.decode(t, rng, xs, 0), first, 0)
		}
	}
}

func TestCachedAttentionInPiecesIsAttention(t *testing.T) {
	g, rng := graph.New("cached"), rand.New(rand.NewPCG(1, 2))
	q, k, v := g.Constant(random(rng, 5, 4, 3)), g.Constant(random(rng, 5, 2, 3)), g.Constant(random(rng, 5, 2, 6))
	positions, keys, values := g.Iota(graph.Fixed(5)), g.Constant(random(rng, 2, 7, 3)), g.Constant(random(rng, 2, 7, 6))
	outs := make([]graph.Value, 2)
	for i, span := range []graph.Range{{Start: 0, End: 3}, {Start: 3, End: 5}} {
		piece := func(x graph.Value) graph.Value { return graph.Slice(x, 0, span.Start, span.End) }
		outs[i], keys, values = graph.CachedAttention(piece(q), piece(k), piece(v), piece(positions), keys, values,
			graph.AttentionOptions{})
	}
	g.Output("got", graph.Concat(0, outs...))
	g.Output("want", graph.Attention(q, k, v, positions, graph.AttentionOptions{}))
	g.Output("keys", graph.Transpose(graph.Slice(keys, 1, 0, 5), 1, 0, 2))
	g.Output("k", k)
	got := run(t, engine.Options{}, g, nil)
	requireClose(t, "the output", got["got"], got["want"], 1e-6)
	requireClose(t, "the keys", got["keys"], got["k"], 0)
}

func TestBadPagesSlotsAndPositionsFailTheRun(t *testing.T) {
	d := startDecoder(t, engine.Options{Threads: 1}, 20)
	type row = []int32
	for phrase, bad := range map[string]struct{ positions, pages, slots row }{
		"token 1 has position 7; positions count up by one": {row{5, 7}, row{0}, row{0}},
		"token 1 has position -1":                           {row{5, -1}, row{0, 1}, row{0, 1}},
		"position 20, at position 1, is outside [0, 20)":    {row{19, 20}, row{0}, row{0}},
		"page 7, in row 1, is outside [0, 7)":               {row{5, 25}, row{0, -1, 7, 1}, row{0, 1}},
		"page -1, in row 0, is outside [0, 7)":              {row{19, 20}, row{0, -1}, row{0}},
		"page 2 is written twice":                           {row{21, 25}, row{0, 2, 1, 2}, row{0, 1}},
		"slot 4, at position 1, is outside [0, 4)":          {row{21, 25}, row{0, 1, 0, 2}, row{0, 4}},
		"slot 3 is written twice":                           {row{5, 5}, row{0, 1}, row{3, 3}},
	} {
		rows := len(bad.slots)
		_, err := d.runner.Run([]*graph.Graph{d.read, d.step}[rows-1], engine.Tensors{
			"x": random(rand.New(rand.NewPCG(1, 2)), 2, cachedWidth), "positions": ints(bad.positions...),
			"slots": ints(bad.slots...), "pages": tensor.FromInt32s(bad.pages, rows, len(bad.pages)/rows),
		})
		requireError(t, err, phrase)
	}
}

func TestCopyRowsUpdatesAVariableInPlace(t *testing.T) {
	const width = 1 << 10
	g, table, count := graph.New("copy"), graph.NewVariable("table", tensor.Float32, 4, width), graph.Dynamic("copies", 3)
	g.Write(table, graph.CopyRows(g.Read(table), g.Input("from", tensor.Int32, count), g.Input("to", tensor.Int32, count)))
	if workspace := must(engine.Compile(engine.Options{}, g))(t).Memory().Workspace; workspace >= 4*width {
		t.Errorf("the copy takes %d bytes of workspace", workspace)
	}
	before := random(rand.New(rand.NewPCG(1, 2)), 4, width)
	row := func(i int) []float32 { return before.Float32s()[i*width:][:width] }
	runner := start(t, engine.Options{}, g)
	check(t, runner.Set(table, before))
	must(runner.Run(g, engine.Tensors{"from": ints(), "to": ints()}))(t)
	must(runner.Run(g, engine.Tensors{"from": ints(2, 2), "to": ints(3, 0)}))(t)
	for phrase, to := range map[string]int32{"row 4, at position 1, is outside": 4, "row 0 is written twice": 0, "row 1 is": 1} {
		_, err := runner.Run(g, engine.Tensors{"from": ints(1, 2), "to": ints(0, to)})
		requireError(t, err, phrase)
	}
	want := tensor.FromFloat32s(slices.Concat(row(2), row(1), row(2), row(2)), 4, width)
	requireClose(t, "the table", must(runner.Get(table))(t), want, 0)
}
