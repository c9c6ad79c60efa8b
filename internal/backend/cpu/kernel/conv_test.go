package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

// randomConvArgs has a bias if it has a SiLU.
func randomConvArgs(t testing.TB, dtype tensor.DType, channels, taps int, silu bool, documents ...int) *ConvArgs {
	rng, positions := rand.New(rand.NewPCG(1, 2)), sample.Positions(documents...)
	size := len(positions) * channels
	a := &ConvArgs{
		Tokens: len(positions), Channels: channels, Taps: taps, SiLU: silu, Positions: positions,
		X: randomBuf(t, rng, dtype, size), Weight: randomBuf(t, rng, dtype, channels*taps), DOut: randomBuf(t, rng, dtype, size),
		Out: guardedBuf(t, dtype, size), DX: guardedBuf(t, dtype, size),
		DWeight: guardedBuf(t, tensor.Float32, channels*taps), DBias: guardedBuf(t, tensor.Float32, channels),
	}
	if silu {
		a.Bias = randomBuf(t, rng, tensor.Float32, channels)
	}
	return a
}

func referenceConv(a *ConvArgs) (out, dx, dWeight, dBias []float64) {
	out, dx = make([]float64, a.X.Len()), make([]float64, a.X.Len())
	dWeight, dBias = make([]float64, a.Weight.Len()), make([]float64, a.Channels)
	for i := range out {
		channel, slope := i%a.Channels, float64(a.DOut.At(i))
		seen, lastTap := min(a.Taps, int(a.Positions[i/a.Channels])+1), (channel+1)*a.Taps-1
		for back := range seen {
			out[i] += float64(a.Weight.At(lastTap-back)) * float64(a.X.At(i-back*a.Channels))
		}
		if a.SiLU {
			y := out[i] + float64(a.Bias.At(channel))
			gate := 1 / (1 + math.Exp(-y))
			out[i], slope = y*gate, slope*gate*(1+y*(1-gate))
		}
		dBias[channel] += slope
		for back := range seen {
			dx[i-back*a.Channels] += slope * float64(a.Weight.At(lastTap-back))
			dWeight[lastTap-back] += slope * float64(a.X.At(i-back*a.Channels))
		}
	}
	return out, dx, dWeight, dBias
}

func TestConvMatchesItsDefinitionAtAnyThreadCount(t *testing.T) {
	pools := threadCounts(t)
	for _, a := range []*ConvArgs{
		randomConvArgs(t, tensor.Float32, convStrip+3, 4, true, 2, convTokens-3, 4),
		randomConvArgs(t, tensor.BFloat16, 19, 7, false, 1, 2*convTokens+1),
		randomConvArgs(t, tensor.Float16, 5, 1, true, 3),
		randomConvArgs(t, tensor.Float32, 5, 3, false),
	} {
		out, dx, dWeight, dBias := referenceConv(a)
		eachLevel(t, func(t *testing.T, s *Set) {
			runOnEach(t, pools, func(p *pool.Pool) {
				s.Conv(p, guardedScratch(t, s.ConvScratch(a, p.Threads())), a)
				s.ConvGrad(p, guardedScratch(t, s.ConvGradScratch(a, p.Threads())), a)
			}, a.Out, a.DX, a.DWeight, a.DBias)
			checkAgainstLargest(t, "Out", a.Out, out)
			checkAgainstLargest(t, "DX", a.DX, dx)
			checkAgainstLargest(t, "DWeight", a.DWeight, dWeight)
			checkAgainstLargest(t, "DBias", a.DBias, dBias)
		})
	}
}
