package infer

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestTokensAreDrawnInProportion(t *testing.T) {
	const draws = 20000
	var logits []float32
	for _, p := range []float64{0.1, 0.4, 0, 0.2, 0.3} {
		logits = append(logits, float32(math.Log(p))+50)
	}
	for _, c := range []struct {
		temperature, topP float64
		want              [5]float64
	}{
		{0, 1, [5]float64{1: 1}},
		{1e-300, 1, [5]float64{1: 1}},
		{1, 1, [5]float64{0.1, 0.4, 0, 0.2, 0.3}},
		{0.5, 1, [5]float64{1.0 / 30, 16.0 / 30, 0, 4.0 / 30, 9.0 / 30}},
		{1, 0.75, [5]float64{0, 4.0 / 9, 0, 2.0 / 9, 3.0 / 9}},
		{0.5, 0.75, [5]float64{1: 16.0 / 25, 4: 9.0 / 25}}, // the temperature comes first, as in transformers
		{1, 1e-30, [5]float64{1: 1}},
	} {
		s := Sampler{Temperature: c.temperature, TopP: c.topP, Random: rand.New(rand.NewPCG(1, 2))}
		var got [5]float64
		for range draws {
			got[must(s.Choose(logits))] += 1.0 / draws
		}
		for id, want := range c.want {
			if !(math.Abs(got[id]-want) <= 1e-9+4*math.Sqrt(want*(1-want)/draws)) {
				t.Fatalf("at temperature %v and top-p %v the shares are %.3f, want %.3f", c.temperature, c.topP, got, c.want)
			}
		}
	}
}

func TestLogitsThatAreNotFiniteAreRefused(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, logits := range [][]float32{{nan, 1}, {1, nan, 2}, {1, inf}, {-inf, -inf}} {
		if id, err := new(Sampler).Choose(logits); err == nil {
			t.Errorf("%d was chosen from %v", id, logits)
		}
	}
}
