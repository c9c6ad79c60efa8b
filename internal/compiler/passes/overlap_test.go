package passes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// zero3 compiles a chain of square layers, four to a bucket, whose weights and gradients are sharded.
func zero3(t *testing.T, layers int, keepGathered bool) *ir.Func {
	const width = 1024
	grid, _ := mesh.New(mesh.Axis{Name: "dp", Size: 4, Data: true})
	sharding := Sharding{Mesh: grid, Layouts: map[*ir.Variable]mesh.Layout{}, KeepGathered: keepGathered}
	variable := func(name string, i int) *graph.Variable {
		v := graph.NewVariable(fmt.Sprint(name, i), tensor.Float32, width, width)
		sharding.Layouts[(*ir.Variable)(v)] = mesh.Layout{"dp": mesh.Shard(0)}
		return v
	}
	g := graph.New("micro-step")
	x, weights := g.BatchInput("x", tensor.BFloat16, graph.Dynamic("tokens", 8), graph.Fixed(width)), []graph.Value{}
	for i := range layers {
		weights = append(weights, g.Read(variable("w", i)))
		x = graph.MatMulT(x, graph.Cast(weights[i], tensor.BFloat16))
	}
	loss := graph.Sum(x)
	g.Output("loss", loss)
	for i, grad := range graph.Grad(loss, weights...) {
		sum := variable("sum", i)
		g.Write(sum, graph.Add(g.Read(sum), grad))
	}
	return compiled(t, g, Options{Placer: NewPlacer(sharding)})
}

func TestWeightsAreGatheredRoundedAndAgainForTheBackwardPass(t *testing.T) {
	const gathers = "bfloat16[1024 1024] = Post{all-gather}"
	// The first layer's input needs no gradient, so its weight is not gathered again.
	requireCounts(t, zero3(t, 16, false), map[string]int{gathers: 31, "Post{reduce-scatter}": 16, "= Add(": 0})
	requireCounts(t, zero3(t, 16, true), map[string]int{gathers: 16})
}

func TestCollectivesAreBucketedAndHiddenBehindProducts(t *testing.T) {
	f := zero3(t, 16, false)
	buckets, exposed := 0, 0
	for i, n := range f.Nodes {
		if n.Op == ir.Post && f.Nodes[i-1].Op != ir.Post {
			buckets++
		}
		if n.Op == ir.Await || n.Op == ir.AwaitSum {
			between := f.Nodes[slices.Index(f.Nodes, n.Args[0].Node):i]
			if !slices.ContainsFunc(between, func(n *ir.Node) bool { return n.Op == ir.GEMM }) {
				exposed++
			}
		}
	}
	// Nothing can hide the very first weight, or the last bucket of gradients.
	if buckets > 16 || exposed > 3 {
		t.Errorf("47 collectives travel in %d buckets, and %d are waited for at once:\n%v", buckets, exposed, f)
	}
}

func TestMemoryForGatheredWeightsDoesNotGrowWithDepth(t *testing.T) {
	arena := func(layers int) int { return PlanMemory(zero3(t, layers, false), freeKernels{}).Arena }
	if shallow, deep := arena(16), arena(64); deep > shallow+bucketBytes/2 {
		t.Errorf("the arena grows from %d to %d bytes", shallow, deep)
	}
}
