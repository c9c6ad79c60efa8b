package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func TestRowProduct(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	shapes := [][]int{{1, 1}, {70, 0}, {4500, 40}, {700, 300, 8}, {33, 0, 1100}, {257, 513, 3, 64}} // N, and each K
	for range 60 {
		shapes = append(shapes, []int{1 + rng.IntN(300), 1 + rng.IntN(300), rng.IntN(20)})
	}
	for _, shape := range shapes {
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			c := newProductCase(t, rng, 1, shape[0], shape[1:], 0)
			eachLevel(t, func(t *testing.T, s *Set) {
				run := func(threads int, epilogue bool) []float32 {
					args := c.MatMulArgs
					args.Out = guardedBuf(t, tensor.Float32, c.N).Float32s()
					fillFloats(args.Out, 1)
					args.Addend = args.Out
					if epilogue {
						args.Epilogue = addTilesTo(args.Out, c.OutStride)
					}
					s.RowProduct(newPool(t, threads), guardedScratch(t, s.RowProductScratch(&args, threads)), &args)
					return args.Out
				}
				got := run(1, false)
				for i, want := range c.exact {
					if !(math.Abs(float64(got[i])-1-want) <= 1e-6*(1+c.magnitude[i])) {
						t.Fatalf("element %d is %v, want %v", i, got[i], 1+want)
					}
				}
				if !slices.Equal(run(5, false), got) || !slices.Equal(run(2, true), got) {
					t.Fatal("the bits depend on the threads or the epilogue")
				}
			})
		})
	}
}
