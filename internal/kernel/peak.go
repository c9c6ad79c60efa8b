package kernel

import (
	"math"
	"time"

	"github.com/shoal/shoal/internal/pool"
)

// Peak measures the floating-point operations a second that the pool's threads reach together on nothing but
// multiply-adds. It takes the best of many short trials, a few hundredths of a second in all. Level Plain has no peak.
func (s *Set) Peak(p *pool.Pool) float64 {
	if s.gemm.spin == nil {
		return 0
	}
	const trials, rounds = 40, 100_000
	best := time.Duration(math.MaxInt64)
	for range trials {
		start := time.Now()
		p.Run(p.Threads(), func(_, _ int) { s.gemm.spin(rounds) })
		best = min(best, time.Since(start))
	}
	return float64(2*p.Threads()*rounds*s.gemm.spinChains*s.gemm.lanes) / best.Seconds()
}
