package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func TestSoftCap(t *testing.T) {
	const limit = 1.5
	eachLevel(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(1, 2))
		for _, n := range []int{0, 1, 37, 131} {
			x, grads := randomBuf(t, rng, tensor.Float32, n), randomBuf(t, rng, tensor.Float32, n)
			wantX, wantGrads := make([]float64, n), make([]float64, n)
			for i := range n {
				squashed := math.Tanh(float64(x.At(i)) / limit)
				wantX[i], wantGrads[i] = limit*squashed, float64(grads.At(i))*(1-squashed*squashed)
			}
			c, slopes := s.newSoftCap(limit), guardedBuf(t, tensor.Float32, n).Float32s()
			c.apply(x.Float32s(), slopes)
			c.chain(grads.Float32s(), slopes)
			checkRounded(t, "x", x, wantX, 2e-6)
			checkRounded(t, "grads", grads, wantGrads, 2e-6)
		}
	})
}

// The engine's tests check windows and caps against attention's decomposition, at the best level only.
func TestWindowedAndCappedAttentionAgreesAtEveryLevel(t *testing.T) {
	inputs := attentionShape{[]int{150, 3, 67}, 4, 2, 12, 0}.inputs(t, tensor.Float32)
	inputs.Window, inputs.SoftCap = 41, 2
	want := map[string][]float64{}
	for name, b := range runAttention(t, New(Plain), newPool(t, 1), inputs) {
		for i := range b.Len() {
			want[name] = append(want[name], float64(b.At(i)))
		}
	}
	eachLevel(t, func(t *testing.T, s *Set) { checkAttention(t, runAttention(t, s, newPool(t, 9), inputs), want, 1e-5) })
}
