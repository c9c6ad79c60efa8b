package xla

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

func (d testDevice) withKernel(kernel func(*hlo.Module, kernelCall) []hlo.Value, inPlace bool) testDevice {
	d.fusion = fusion{kernel: kernel, inPlace: inPlace, headSize: 128}
	return d
}

func TestClassesHoldAnyDocumentsInBoundedRoom(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		tokens, slack := bucketUnit*(1+rng.IntN(300)), []int{usualSlack, compactSlack}[rng.IntN(2)]
		documents, longest := 1+rng.IntN(tokens>>rng.IntN(8)), 1+rng.IntN(tokens)
		classes, above := classesOf(tokens, documents, longest, slack), longest
		for i, c := range classes {
			covers := c.length >= above && (i == 0 || c.length == above) && c.shorter < c.length && tokens%c.length == 0
			hasRoom := c.slots >= min(documents, tokens/(c.shorter+1))
			if !covers || !hasRoom || c.slots*c.length > slack*tokens {
				t.Fatalf("%d tokens in %d documents of up to %d give %+v", tokens, documents, longest, classes)
			}
			above = c.shorter
		}
		if above != 0 {
			t.Fatalf("%+v leaves out the shortest", classes)
		}
	}
}

// randomDocuments returns lengths within a dimension's bounds, most of them far below the longest.
func randomDocuments(rng *rand.Rand, tokens, most, longest int) (lengths []int) {
	for left := tokens; len(lengths) < most && left > 0 && rng.IntN(30) > 0; {
		length := min(left, 1+rng.IntN(max(1, longest>>rng.IntN(6))))
		lengths, left = append(lengths, length), left-length
	}
	return lengths
}

func TestFusedAttentionIsBlockedAttention(t *testing.T) {
	d, rng := openCPU(t), rand.New(rand.NewPCG(3, 4))
	for _, c := range []struct {
		tokens, most, longest, kvHeads, window int
		fullest                                []int
	}{
		{256, 1, 256, 2, 0, []int{256}},
		{384, 30, 300, 1, 0, []int{49, 49, 49, 49, 49, 49, 49, 41}},
		{250, 6, 60, 2, 17, []int{60, 60, 60, 60, 9, 1}},
		{100, 0, 0, 1, 20, []int{1, 1, 1, 1, 1, 1, 1, 1, 92}}, // no bounds, and fewer tokens than a tile
	} {
		tr := trial{
			attentionKind: attentionKind{dtype: tensor.BFloat16, heads: 2, kvHeads: c.kvHeads, headSize: 16},
			tokens:        ir.Dim{Size: c.tokens, Extent: &ir.Extent{Documents: ir.Documents{Most: c.most, Longest: c.longest}}},
			window:        c.window, batches: [][]int{{}, {1}, c.fullest},
		}
		if c.most == 6 { // Sinks round the output twice, which only float16 leaves room for in heads so few and small.
			tr.sinks, tr.dtype = true, tensor.Float16
		}
		for range 8 {
			tr.batches = append(tr.batches, randomDocuments(rng, c.tokens, cmp.Or(c.most, c.tokens), cmp.Or(c.longest, c.tokens)))
		}
		for _, inPlace := range []bool{true, false} {
			d.withKernel(standIn, inPlace).fusion.compact = c.window > 0
			if err := tr.compare(d.WithBlocks(64), inPlace); err != nil {
				t.Errorf("%+v, in place %v: %v", c, inPlace, err)
			}
		}
	}
}

// spoiled returns the stand-in for calls that have been changed.
func spoiled(change func(*kernelCall)) func(*hlo.Module, kernelCall) []hlo.Value {
	return func(m *hlo.Module, c kernelCall) []hlo.Value {
		change(&c)
		return standIn(m, c)
	}
}

func TestTheTrialCatchesAFaultyKernel(t *testing.T) {
	const copies, blocked = "only on copies", "the slower blocked form"
	for name, c := range map[string]struct {
		kernel func(*hlo.Module, kernelCall) []hlo.Value
		remedy string
	}{
		"none":            {standIn, ""},
		"offsets of q":    {spoiled(func(c *kernelCall) { c.kvOffsets = c.qOffsets }), copies},
		"a wider window":  {spoiled(func(c *kernelCall) { c.window += min(1, c.window) }), blocked},
		"no such kernel":  {callCuDNN, blocked},
		"wrong gradients": {spoiled(func(c *kernelCall) { c.out, c.dOut = c.dOut, c.out }), blocked},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := openCPU(t).withKernel(c.kernel, true)
			for range 2 {
				inPlace, held := d.try(attentionKind{tensor.BFloat16, 2, 1, 16, true, false})
				if inPlace != (c.remedy == "") || held != (c.remedy != blocked) {
					t.Errorf("in place %v, held %v", inPlace, held)
				}
			}
			if c.remedy == "" {
				d.wantMessages(t)
			} else {
				d.wantMessages(t, c.remedy)
			}
		})
	}
}

// attentionModel has two blocks, and if asked a call of Go between its passes.
func attentionModel(tokens graph.Dim, dtype tensor.DType, size int, options graph.AttentionOptions, pause bool) *graph.Graph {
	g, rng := graph.New("model"), rand.New(rand.NewPCG(1, 2))
	in, positions := g.Input("x", dtype, tokens, graph.Fixed(2*size)), g.Input("positions", tensor.Int32, tokens)
	x, w := opcases.NaNPadded(in), graph.Cast(graph.Scale(g.Constant(sample.Random(rng, 2*size, 2*size)), 0.1), dtype)
	options.Keys = positions
	for range 2 {
		g.Block(func() {
			h := graph.Reshape(graph.MatMul(x, w), tokens, graph.Fixed(2), graph.Fixed(size))
			var out graph.Value
			if options.Chunk > 0 { // this case also has sinks, and values that are narrower than the keys
				options.Sinks = graph.Scale(graph.Sum(graph.Slice(w, 0, 0, 2), 1), 4)
				half := graph.Attention(h, h, graph.Slice(h, 2, 0, size/2), positions, options)
				out = graph.Concat(2, half, half)
			} else {
				out = graph.Attention(h, h, h, positions, options)
			}
			x = graph.Add(x, graph.Reshape(out, x.Dims()...))
		})
	}
	loss := graph.SumSquares(x)
	if pause {
		nothing := func(_, _ []*tensor.Tensor) error { return nil }
		graph.Opaque(graph.Function{Name: "pause", Run: nothing}, graph.Detach(loss))
	}
	g.Output("gradient", graph.Grad(loss, w)[0])
	return g
}

func attentionBatch(dtype tensor.DType, size int, documents ...int) (tokens int, _ map[string]*tensor.Tensor) {
	positions := sample.Positions(documents...)
	x := sample.Random(rand.New(rand.NewPCG(5, 6)), len(positions), 2*size).To(dtype)
	return len(positions), map[string]*tensor.Tensor{"x": x, "positions": opcases.Ints(positions...)}
}

func TestAModelTrainsAlikeWithFusedAttention(t *testing.T) {
	options, dtype := graph.AttentionOptions{}, tensor.BFloat16
	gradient := func(d *Device, recompute, pause bool, form string) *tensor.Tensor {
		g := attentionModel(graph.Packed("tokens", 256, 20, 200), dtype, 8, options, pause)
		s := startGraphs(t, d, recompute, g)
		if !strings.Contains(s.Attention(), form) {
			t.Errorf("attention is %s, want %s", s.Attention(), form)
		}
		tokens, inputs := attentionBatch(dtype, 8, 3, 150, 1, 40)
		return must(s.run(g, tokens, inputs))(t)["gradient"]
	}
	want, d := gradient(openCPU(t).Device, false, false, "blocked"), openCPU(t).withKernel(standIn, true)
	for _, c := range []struct{ recompute, pause bool }{{false, false}, {true, false}, {false, true}} {
		if err := compareTokens(gradient(d.Device, c.recompute, c.pause, fusedAttention), want); err != nil {
			t.Errorf("%+v: the gradient %v", c, err)
		}
	}
	options.Chunk, dtype, d.fusion.trusted = 24, tensor.Float16, true
	want = gradient(openCPU(t).Device, false, false, "blocked")
	if err := compareTokens(gradient(d.Device, false, false, fusedAttention), want); err != nil {
		t.Errorf("in chunks, the gradient %v", err)
	}
	d.wantMessages(t)
}

func TestWhatCuDNNLacksStaysBlocked(t *testing.T) {
	d := openCPU(t).withKernel(callCuDNN, true)
	d.fusion.trusted = true
	for reason, c := range map[string]struct {
		dtype   tensor.DType
		size    int
		options graph.AttentionOptions
	}{
		"needs bf16":         {tensor.Float32, 8, graph.AttentionOptions{}},
		"drop other weights": {tensor.BFloat16, 8, graph.AttentionOptions{Dropout: 0.1}},
		"no soft cap":        {tensor.BFloat16, 8, graph.AttentionOptions{SoftCap: 30}},
		"a multiple of 8":    {tensor.BFloat16, 12, graph.AttentionOptions{}},
		"up to 128":          {tensor.BFloat16, 136, graph.AttentionOptions{}},
		"cuDNN refuses it":   {tensor.BFloat16, 8, graph.AttentionOptions{}}, // as the CPU plugin does
	} {
		g := attentionModel(graph.Dynamic("tokens", 16), c.dtype, c.size, c.options, false)
		if got := startGraphs(t, d.Device, false, g).Attention(); !strings.Contains(got, reason) {
			t.Errorf("attention is %s, want %s", got, reason)
		}
	}
	d.wantMessages(t, "cuDNN refuses this attention")
}

func TestDocumentsBeyondTheirBoundsAreReported(t *testing.T) {
	g := attentionModel(graph.Packed("tokens", 64, 3, 20), tensor.Float32, 4, graph.AttentionOptions{}, false)
	s := startGraphs(t, openCPU(t).WithBlocks(8), false, g)
	for want, documents := range map[string][]int{"<nil>": {20, 20, 20}, "token 22 breaks": {2, 21}, "token 6 breaks": {1, 2, 3, 4}} {
		tokens, inputs := attentionBatch(tensor.Float32, 4, documents...)
		outputs, err := s.run(g, tokens, inputs)
		if !strings.Contains(fmt.Sprint(err), want) || err == nil && math.IsNaN(float64(outputs["gradient"].Float32s()[0])) {
			t.Errorf("%v gives %v, want %s", documents, err, want)
		}
	}
}
