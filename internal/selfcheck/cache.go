package selfcheck

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// The sizes of a cacheTest.
const (
	cachePages, pageSize, tableWidth = 200, 16, 80
	cacheSlots, cacheTokens          = 9, 80
	queryHeads, keyHeads             = 4, 2
	keySize, valueSize, taps         = 8, 4, 3
)

// A cacheTest has each op that uses pages or slots. Its sequences are long enough for a device to read them in several
// turns, and all that is not in use is NaN.
type cacheTest struct {
	isOne bool // the tokens are a run of one sequence, and not one token of each
}

func (c cacheTest) run(t *Trial) error {
	batches := [][]int32{{16, 0, 1100, 511, 1, 512, 15}, {599}, {}}
	if c.isOne {
		from := func(first, count int) []int32 { return sample.Positions(first + count)[first:] }
		batches = [][]int32{from(470, cacheTokens), from(0, 1), from(1, 9), from(1021, 5), {}}
	}
	var good []engine.Tensors
	for _, positions := range batches {
		good = append(good, c.batch(positions))
	}
	return t.runLikeTheCPU(c.graph(), within(opcases.Tolerances[tensor.Float32]), good, c.spoil(good[0]))
}

func (c cacheTest) graph() *graph.Graph {
	g, tokens, sequences := graph.New("cache"), graph.Steady("tokens", cacheTokens), graph.Fixed(1)
	if !c.isOne {
		tokens = graph.Steady("tokens", cacheSlots)
		sequences = tokens
	}
	input := func(name string, sizes ...int) graph.Value {
		return opcases.NaNPadded(g.Input(name, tensor.Float32, append([]graph.Dim{tokens}, opcases.Fixed(sizes...)...)...))
	}
	q, k, v := input("q", queryHeads, keySize), input("k", keyHeads, keySize), input("v", keyHeads, valueSize)
	positions := g.Input("positions", tensor.Int32, tokens)
	addPaged(q, k, v, positions, g.Input("pages", tensor.Int32, sequences, graph.Steady("pages", tableWidth)))
	addSlotted(k, input("x", queryHeads, valueSize), positions, g.Input("slots", tensor.Int32, sequences))
	return g
}

// outputCache puts a number in place of the NaNs, which no comparison accepts.
func outputCache(name string, cache graph.Value) {
	g := cache.Graph()
	g.Output(name, graph.Select(graph.Equal(cache, cache), cache, g.Scalar(1)))
}

func addPaged(q, k, v, positions, pages graph.Value) {
	g := q.Graph()
	cache := func(name string, sizes ...int) graph.Value {
		return g.Input(name, tensor.Float32, opcases.Fixed(append([]int{cachePages}, sizes...)...)...)
	}
	out, keys, values := graph.PagedAttention(q, k, v, positions, pages,
		cache("keys", keyHeads, keySize, pageSize), cache("values", keyHeads, pageSize, valueSize), graph.AttentionOptions{})
	g.Output("plain", out)
	outputCache("keys", keys)
	outputCache("values", values)

	const blockSize, count = 2, 5
	firstHead := graph.Reshape(graph.Slice(k, 1, 0, 1), k.Dim(0), k.Dim(2))
	picks, picking := graph.PagedPickBlocks(q, firstHead, positions, pages, cache("picking", pageSize, keySize), blockSize, count)
	g.Output("picks", picks)
	picked := graph.AttentionOptions{Blocks: picks, BlockSize: blockSize}
	g.Output("picked", graph.AttendToPages(q, positions, pages, keys, values, picked))
	outputCache("picking", picking)

	sinks := g.Constant(tensor.FromFloat32s([]float32{4, -1, 0, 2}, queryHeads))
	options := graph.AttentionOptions{Window: 100, Chunk: 530, SoftCap: 2, Sinks: sinks}
	g.Output("windowed", graph.AttendToPages(q, positions, pages, keys, values, options))
}

func addSlotted(k, x, positions, slots graph.Value) {
	g, tokens := k.Graph(), k.Dim(0)
	random := func(shape ...int) graph.Value {
		return g.Constant(sample.Random(rand.New(rand.NewPCG(1, 2)), shape...))
	}
	output := func(name string) func(out, states graph.Value) {
		return func(out, states graph.Value) {
			g.Output(name, out)
			outputCache(name+"'s states", states)
		}
	}
	const channels = queryHeads * valueSize
	recent := g.Input("recent", tensor.Float32, opcases.Fixed(cacheSlots, taps-1, channels)...)
	output("convolution")(graph.SlottedCausalConv(graph.Reshape(x, tokens, graph.Fixed(channels)), random(channels, taps),
		positions, slots, recent, graph.ConvOptions{Bias: random(channels), SiLU: true}))

	states := g.Input("states", tensor.Float32, opcases.Fixed(cacheSlots, queryHeads, keySize, valueSize)...)
	beta := graph.Sigmoid(graph.Reshape(graph.Slice(x, 2, 0, 1), tokens, x.Dim(1)))
	decay, short := graph.Scale(beta, -0.1), graph.Scale(k, 0.25)
	output("delta rule")(graph.SlottedDeltaRule(k, short, x, decay, beta, positions, slots, states))

	copies := graph.Steady("copies", cacheSlots)
	outputCache("copied", graph.CopyRows(states, g.Input("from", tensor.Int32, copies), g.Input("to", tensor.Int32, copies)))
}

// A placement is where some sequences lie.
type placement struct {
	pages, slots *tensor.Tensor
	filled       [cachePages]int  // the earlier tokens in each page
	started      [cacheSlots]bool // the slots that hold a state
}

// place hands out pages in a random order. Page 0 and slot 0, at which padding points, are always in use.
func (c cacheTest) place(rng *rand.Rand, positions []int32) (p placement) {
	firsts, lasts := positions, positions
	switch {
	case c.isOne && len(positions) == 0:
		firsts, lasts = []int32{0}, []int32{-1}
	case c.isOne:
		firsts, lasts = positions[:1], positions[len(positions)-1:]
	}
	width := 0
	if len(positions) > 0 {
		width = int(slices.Max(positions))/pageSize + 1
	}
	const unused = -7
	table, slots := slices.Repeat([]int32{unused}, len(firsts)*width), make([]int32, len(firsts))
	free := slices.DeleteFunc(rng.Perm(cachePages), func(page int) bool { return page == 0 })
	page := 0
	for row, first := range firsts {
		for column := 0; column*pageSize <= int(lasts[row]); column++ {
			table[row*width+column] = int32(page)
			p.filled[page] = int(first) - column*pageSize
			page, free = free[0], free[1:]
		}
		slots[row] = int32(row * 4 % cacheSlots)
		p.started[slots[row]] = first > 0
	}
	p.pages, p.slots = tensor.FromInt32s(table, len(firsts), width), opcases.Ints(slots...)
	return p
}

func (c cacheTest) batch(positions []int32) engine.Tensors {
	rng, tokens := rand.New(rand.NewPCG(3, uint64(len(positions)))), len(positions)
	p := c.place(rng, positions)
	random := func(inUse func(row, i int) bool, shape ...int) *tensor.Tensor {
		x, width := sample.Random(rng, shape...), tensor.Shape(shape[1:]).Len()
		for i := range x.Float32s() {
			if inUse != nil && !inUse(i/width, i%width) {
				x.Float32s()[i] = float32(math.NaN())
			}
		}
		return x
	}
	paged := func(stride int) func(page, i int) bool {
		return func(page, i int) bool { return i/stride%pageSize < p.filled[page] }
	}
	slotted := func(slot, _ int) bool { return p.started[slot] }
	return engine.Tensors{
		"q": random(nil, tokens, queryHeads, keySize), "k": random(nil, tokens, keyHeads, keySize),
		"v": random(nil, tokens, keyHeads, valueSize), "x": random(nil, tokens, queryHeads, valueSize),
		"positions": opcases.Ints(positions...), "pages": p.pages, "slots": p.slots,
		"from": opcases.Ints(0, 4, 0), "to": opcases.Ints(3, 8, 1),
		"keys":    random(paged(1), cachePages, keyHeads, keySize, pageSize),
		"values":  random(paged(valueSize), cachePages, keyHeads, pageSize, valueSize),
		"picking": random(paged(keySize), cachePages, pageSize, keySize),
		"recent":  random(slotted, cacheSlots, taps-1, queryHeads*valueSize),
		"states":  random(slotted, cacheSlots, queryHeads, keySize, valueSize),
	}
}

// spoil returns copies of the first batch, each with one bad index.
func (c cacheTest) spoil(batch engine.Tensors) []engine.Tensors {
	bad := []engine.Tensors{
		withIndex(batch, "positions", 1, -1), withIndex(batch, "positions", 1, 1<<30),
		withIndex(batch, "pages", 0, cachePages), withIndex(batch, "pages", 1, -1),
		withIndex(batch, "slots", 0, cacheSlots), withIndex(batch, "slots", 0, -1),
		withIndex(batch, "from", 1, cacheSlots), withIndex(batch, "to", 1, -1),
		withIndex(batch, "to", 1, 3), withIndex(batch, "to", 2, 4),
	}
	pages := batch["pages"]
	if c.isOne {
		width := pages.Shape()[1]
		return append(bad, withIndex(batch, "pages", width-1, pages.Int32s()[width-2]))
	}
	return append(bad, withIndex(batch, "pages", pages.Shape()[1], pages.Int32s()[1]), withIndex(batch, "slots", 2, 4))
}

// withIndex returns a batch in which one element of one input is changed.
func withIndex(batch engine.Tensors, name string, at int, index int32) engine.Tensors {
	changed, indices := maps.Clone(batch), slices.Clone(batch[name].Int32s())
	indices[at] = index
	changed[name] = tensor.FromInt32s(indices, batch[name].Shape()...)
	return changed
}
