package passes

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

const tokens, width, hidden, vocabulary = 256, 16, 64, 100

// model is a stack of gated MLPs between a tied embedding and head.
type model struct {
	*graph.Graph
	weights []*graph.Variable
	grads   []graph.Value
}

func newModel(layers int, working tensor.DType) model {
	g, params := graph.New("step"), nn.NewParams(working)
	ids := g.Input("ids", tensor.Int32, graph.Dynamic("tokens", tokens))
	embedding := params.Embedding("embed", vocabulary, width, nn.Init{})
	x := embedding.Forward(ids)
	for i := range layers {
		linear := func(name string, in, out int, x graph.Value) graph.Value {
			return params.Linear(fmt.Sprint(name, i), in, out, nn.LinearOptions{}).Forward(x)
		}
		g.Block(func() {
			normed := params.RMSNorm(fmt.Sprint("norm", i), width, 1e-5).Forward(x)
			gate, up := linear("gate", width, hidden, normed), linear("up", width, hidden, normed)
			x = graph.Add(x, linear("down", hidden, width, graph.Mul(graph.SiLU(gate), up)))
		})
	}
	loss := graph.Sum(graph.LinearCrossEntropy(x, embedding.Weight.Value(g), ids, graph.LogitOptions{}))
	g.Output("loss", loss)
	m := model{Graph: g}
	for _, p := range params.All() {
		m.weights = append(m.weights, p.Pieces()[0].Variable)
	}
	m.grads = graph.Grad(loss, foreach.Read(g, m.weights)...)
	return m
}

func (m model) accumulate() *graph.Graph {
	for i, w := range m.weights {
		sum := graph.NewVariable("sum "+w.Name(), tensor.Float32, w.Shape()...)
		m.Write(sum, graph.Add(m.Read(sum), m.grads[i]))
	}
	return m.Graph
}

func (m model) update() *graph.Graph {
	var params []optim.Param
	for _, w := range m.weights {
		params = append(params, optim.Param{Variable: w, WeightDecay: 0.1})
	}
	clipped, norm := optim.ClipGradNorm(m.grads, 1)
	optimizer := optim.New("adam", optim.AdamW{Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8}, params)
	optimizer.StepIf(optim.IsFinite(norm), clipped, m.Input("rate", tensor.Float32))
	return m.Graph
}

func compiled(t testing.TB, g *graph.Graph, options Options) *ir.Func {
	t.Helper()
	if err := g.Err(); err != nil {
		t.Fatal(err)
	}
	if options.Placer == nil {
		options.Placer = NewPlacer(Sharding{})
	}
	f, err := Compile((*ir.Builder)(g).Func(), options)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func requireCounts(t *testing.T, f *ir.Func, want map[string]int) {
	t.Helper()
	for text, count := range want {
		if got := strings.Count(f.String(), text); got != count {
			t.Errorf("%q appears %d times, want %d", text, got, count)
		}
	}
	if t.Failed() {
		t.Log(f)
	}
}

// freeKernels need no scratch, and work in place wherever that is conceivable.
type freeKernels struct{}

func (freeKernels) Scratch(*ir.Node) int { return 0 }

func (freeKernels) InPlace(n *ir.Node, _, arg int) bool {
	addend := n.Op.Addend()
	return addend == nil || arg == addend.Arg
}

func TestDeadCodeAndRepeatsGo(t *testing.T) {
	g := graph.New("g")
	x := g.Input("x", tensor.Float32, graph.Fixed(3), graph.Fixed(3))
	graph.Tanh(graph.MatMulT(x, x))
	g.Output("a", graph.MatMul(x, x))
	g.Output("b", graph.MatMul(graph.Detach(x), x))
	requireCounts(t, compiled(t, g, Options{}), map[string]int{"GEMM": 1, "Tanh": 0, "Detach": 0})
}

func TestAStepIsFused(t *testing.T) {
	requireCounts(t, compiled(t, newModel(2, tensor.Float32).update(), Options{}), map[string]int{
		"Fused{GEMM SiLU Mul}":  2, // the activation is the epilogue of the product before it
		"= Add(":                0, // residuals and the tied gradient are addends
		"LinearSoftmax(":        0, // merged into its gradient
		"Select Select Select}": 9, // one loop updates a weight and both of its moments
	})
}

func TestMasterWeightsAreRoundedOnlyAsKernelsReadThem(t *testing.T) {
	for _, n := range compiled(t, newModel(2, tensor.BFloat16).update(), Options{}).Nodes {
		for v := range n.Values() {
			if v.DType == tensor.BFloat16 && v.Shape[0].Extent == nil {
				t.Errorf("%s makes %v", n.Label(), v.Type)
			}
		}
	}
}

func TestUnfusedLeavesOnlyLonePrimitives(t *testing.T) {
	for _, n := range compiled(t, newModel(1, tensor.Float32).update(), Options{Unfused: true}).Nodes {
		if n.Op.IsComposite() || n.Op == ir.Fused {
			t.Errorf("%s remains", n.Label())
		}
	}
}

func TestWhatALayerSavesForTheBackwardPass(t *testing.T) {
	perLayer := func(options Options) int {
		arena := func(layers int) int {
			return PlanMemory(compiled(t, newModel(layers, tensor.Float32).accumulate(), options), freeKernels{}).Arena
		}
		return (arena(12) - arena(2)) / 10 / (4 * tokens)
	}
	if got := perLayer(Options{}); got != width+2*hidden {
		t.Errorf("a layer saves %d floats a token, want its input and the two projections", got)
	}
	if got := perLayer(Options{Recompute: true}); got != width {
		t.Errorf("with recomputation a layer saves %d floats a token, want only its input", got)
	}
}

func TestVariablesAreUpdatedInPlace(t *testing.T) {
	for _, g := range []*graph.Graph{newModel(2, tensor.Float32).accumulate(), newModel(2, tensor.BFloat16).update()} {
		f := compiled(t, g, Options{})
		layout := PlanMemory(f, freeKernels{})
		for _, n := range f.Nodes {
			if n.Op == ir.Write && layout.Values[n.Args[0]].Variable != n.Attr {
				t.Errorf("%s copies from the arena", n.Label())
			}
		}
	}
}

func TestPackedBuffersNeverOverlapWhileBothLive(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	buffers := make([]*Buffer, 300)
	for i := range buffers {
		first := rng.IntN(100)
		buffers[i] = &Buffer{Size: rng.IntN(1000), first: first, last: first + rng.IntN(20)}
	}
	span := pack(buffers)
	for i, a := range buffers {
		if a.Offset%Alignment != 0 || a.Offset+a.Size > span {
			t.Fatalf("%+v is misplaced in %d bytes", a, span)
		}
		for _, b := range buffers[:i] {
			if a.first <= b.last && b.first <= a.last && max(a.Offset, b.Offset) < min(a.Offset+a.Size, b.Offset+b.Size) {
				t.Fatalf("%+v overlaps %+v", a, b)
			}
		}
	}
}

func TestTheVerifierCatchesABrokenPass(t *testing.T) {
	for words, damage := range map[string]func(f *ir.Func, last *ir.Node){
		"before it is defined": func(f *ir.Func, _ *ir.Node) { f.Nodes = f.Nodes[1:] },
		"appears twice":        func(f *ir.Func, last *ir.Node) { f.Nodes = append(f.Nodes, last) },
		"a result is float16":  func(_ *ir.Func, last *ir.Node) { last.Args[0].DType = tensor.Float16 },
	} {
		g := graph.New("g")
		g.Output("y", graph.Exp(g.Input("x", tensor.Float32)))
		f := compiled(t, g, Options{})
		damage(f, f.Nodes[len(f.Nodes)-1])
		if err := ir.Verify(f); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
}
