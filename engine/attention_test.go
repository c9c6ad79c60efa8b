package engine_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
)

// Windows end inside, at the edge of and beyond the kernel's tiles, and threads change how it splits the work.
func TestSlidingWindowsMatchTheDecompositionOverManyTiles(t *testing.T) {
	var positions []int32
	for _, length := range []int32{230, 1, 70} {
		for position := range length {
			positions = append(positions, position)
		}
	}
	for _, window := range []int{1, 20, 64, 65, 129, 1000} {
		t.Run(fmt.Sprint(window), func(t *testing.T) {
			tokens, options := len(positions), graph.AttentionOptions{Window: window, SoftCap: float64(window % 2 * 3)}
			g, rng := graph.New("attention"), rand.New(rand.NewPCG(1, 2))
			xs := values{g.Constant(random(rng, tokens, 2, 8)), g.Constant(random(rng, tokens, 1, 8))}
			xs = append(xs, g.Constant(random(rng, tokens, 1, 8)))
			opcases.AddOutputs("", graph.Attention(xs[0], xs[1], xs[2], g.Constant(ints(positions...)), options), xs)
			got := run(t, engine.Options{Threads: 1}, g, nil)
			requireAllClose(t, got, run(t, engine.Options{Unfused: true}, g, nil), 1e-5)
			requireAllClose(t, run(t, engine.Options{Threads: 8}, g, nil), got, 0)
		})
	}
}
