package xla

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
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
