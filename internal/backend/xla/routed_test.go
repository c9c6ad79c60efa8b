package xla

import (
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// batchedProduct matches the sizes of a product's first operand, and the last of its result's.
var batchedProduct = regexp.MustCompile(`dot_general.* : \(tensor<(\d+)x(\d+)x(\d+)x\w+>, .* -> \(tensor<\d+x\d+x(\d+)x`)

func TestRoutedWorkDoesNotGrowWithTheExperts(t *testing.T) {
	const slots, in, out = 4, 24, 16
	for _, tokens := range []int{1, 100, 4096} {
		for _, experts := range []int{4, 7, 64, 500} {
			g := graph.New("routed")
			x := g.Input("x", tensor.Float32, graph.Fixed(tokens), graph.Fixed(in))
			w := g.Input("w", tensor.Float32, graph.Fixed(experts*out), graph.Fixed(in))
			y := graph.RoutedMatMul(x, w, g.Input("ids", tensor.Int32, graph.Fixed(tokens), graph.Fixed(slots)), experts)
			for i, grad := range graph.Grad(graph.SumSquares(y), x, w) {
				g.Output(strconv.Itoa(i), grad)
			}
			options := passes.Options{Placer: passes.NewPlacer(passes.Sharding{}), Keeps: Keeps}
			f := must(passes.Compile((*ir.Builder)(g).Func(), options))(t)
			l := newLowering(&Device{hardware: &hardware{}, tuning: usualTuning}, mesh.Mesh{}, fullBucket, approach{})
			l.lowerAll(f.Nodes, nil)
			text, work := string(l.Finish(nil, nil, 1)), 0
			for _, sizes := range batchedProduct.FindAllStringSubmatch(text, -1) {
				product := 1
				for _, size := range sizes[1:] {
					product *= must(strconv.Atoi(size))(t)
				}
				work += product
			}
			if strings.Contains(text, "while") || strings.Count(text, "dot_general") != 3 {
				t.Fatalf("the work is not three products outside any loop:\n%s", text)
			}
			if needed := 3 * tokens * slots * in * out; work < needed || work > 2*needed {
				t.Errorf("%d tokens and %d experts take %d multiplications, and need %d", tokens, experts, work, needed)
			}
		}
	}
}

// Each way of adding up an expert's blocks is tried over several turns, with more than one block of an expert in a turn.
func TestRoutedGradientsAddUpOverBlocksAndTurns(t *testing.T) {
	const tokens, experts, in, out = 24, 6, 3, 2
	rng, ids := rand.New(rand.NewPCG(1, 2)), make([]int32, tokens)
	x, dy, want := sample.Random(rng, tokens, in), sample.Random(rng, tokens, 1, out), make([]float32, experts*out*in)
	for token := range ids {
		ids[token] = []int32{4, 4, 4, 1, 4, 0}[token%6]
		for i := range out * in {
			want[int(ids[token])*out*in+i] += dy.Float32s()[token*out+i/in] * x.Float32s()[token*in+i%in]
		}
	}
	g := graph.New("routed")
	w := g.Constant(tensor.New(tensor.Float32, experts*out, in))
	y := graph.RoutedMatMul(g.Input("x", tensor.Float32, graph.Fixed(tokens), graph.Fixed(in)), w,
		g.Input("ids", tensor.Int32, graph.Fixed(tokens), graph.Fixed(1)), experts)
	g.Output("dw", graph.Grad(graph.Sum(graph.Mul(y, g.Constant(dy))), w)[0])
	for _, large := range []int{0, math.MaxInt} {
		d := openCPU(t)
		d.tuning.routed, d.tuning.largeExpert = 110, large
		inputs := map[string]*tensor.Tensor{"x": x, "ids": tensor.FromInt32s(ids, tokens, 1)}
		for i, got := range must(startGraphs(t, d.Device, false, g).run(g, 0, inputs))(t)["dw"].Float32s() {
			if !(math.Abs(float64(got-want[i])) <= 1e-5) {
				t.Fatalf("with large matrices from %d on, element %d is %v, want %v", large, i, got, want[i])
			}
		}
	}
}

// The other tokens decide in which turns a token's terms fall.
func TestASteadyTokensSumDoesNotDependOnTheOthers(t *testing.T) {
	const tokens, slots, experts, in, out = 8, 4, 8, 3, 16
	rng, g, steady := rand.New(rand.NewPCG(1, 2)), graph.New("routed"), graph.Steady("tokens", tokens)
	x := g.Input("x", tensor.Float32, steady, graph.Fixed(slots), graph.Fixed(in))
	w := g.Constant(sample.Random(rng, experts*out, in))
	g.Output("y", graph.RoutedSum(x, w, g.Input("ids", tensor.Int32, steady, graph.Fixed(slots)), experts))
	d := openCPU(t)
	d.tuning.routed = 400
	s, rows, ids := startGraphs(t, d.Device, false, g), sample.Random(rng, tokens, slots, in).Float32s(), []int32{}
	var alone []float32
	for count := 1; count <= tokens; count++ {
		for _, id := range rng.Perm(experts)[:slots] {
			ids = append(ids, int32(id))
		}
		got := must(s.run(g, count, map[string]*tensor.Tensor{
			"x": tensor.FromFloat32s(rows[:count*slots*in], count, slots, in), "ids": tensor.FromInt32s(ids, count, slots),
		}))(t)["y"].Float32s()[:out]
		if count == 1 {
			alone = got
		} else if !slices.Equal(got, alone) {
			t.Fatalf("among %d tokens the first has %v, but alone %v", count, got, alone)
		}
	}
}
