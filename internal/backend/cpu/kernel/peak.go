package kernel

import (
	"math"
	"time"

	"github.com/shoal/shoal/internal/base/pool"
)

// Peak measures the floating-point operations a second that the pool's threads reach together on nothing but
// multiply-adds, in many short trials that take a few tenths of a second in all. The mean falls below the best
// where other work shares the cores. Level Plain has no peak.
func (s *Set) Peak(p *pool.Pool) (best, mean float64) {
	if s.gemm.spin == nil {
		return 0, 0
	}
	const trials, rounds = 100, 400_000
	shortest, total := time.Duration(math.MaxInt64), time.Duration(0)
	for range trials {
		start := time.Now()
		p.Run(p.Threads(), func(_, _ int) { s.gemm.spin(rounds) })
		took := time.Since(start)
		shortest, total = min(shortest, took), total+took
	}
	flops := float64(2 * p.Threads() * rounds * s.gemm.spinChains * s.gemm.lanes)
	return flops / shortest.Seconds(), trials * flops / total.Seconds()
}
