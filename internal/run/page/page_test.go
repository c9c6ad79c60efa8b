package page

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/config"
)

func render(t *testing.T, r *Run) string {
	t.Helper()
	var b strings.Builder
	if err := r.Write(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestALongRunMakesASmallPageAndKeepsItsSpikes(t *testing.T) {
	r, rng := &Run{Steps: 100_000}, rand.New(rand.NewPCG(1, 2))
	for step := 1; step <= r.Steps; step++ {
		for _, s := range []*Series{&r.Loss, &r.GradNorm, &r.LearningRate, &r.TokensPerSecond, r.Evaluation("")} {
			s.Add(step, 1+rng.Float64())
		}
		if step == 54_321 {
			r.Loss.Add(step, 1e4)
		}
	}
	count := 0
	for _, b := range r.Loss.buckets {
		count += b.count
	}
	if y := valueAxis([]*Series{&r.Loss}, false); y.high != 1e4 || !y.logarithmic || count != r.Steps+1 {
		t.Errorf("the axis is %+v, over %d values", y, count)
	}
	if size := len(render(t, r)); size > 200<<10 {
		t.Errorf("the page has %d bytes", size)
	}
}

func TestAnyValuesStayInsideThePlot(t *testing.T) {
	for _, values := range [][]float64{
		{}, {0}, {5}, {0, 0}, {2, 2}, {1e-30, 1e30}, {0, 3e38}, {-1, 1}, {math.NaN(), 1, math.Inf(1)}, {1, 1 + 1e-15},
	} {
		for _, fromZero := range []bool{false, len(values) == 0 || values[0] >= 0} {
			var s Series
			for i, value := range values {
				s.Add(i, value)
			}
			c := newChart("", len(values)-1, fromZero, &s)
			for _, l := range c.Lines {
				for _, p := range l.Dots {
					if !(left <= p.X && p.X <= right && top <= p.Y && p.Y <= bottom) || len(c.YTicks) < 2 || len(c.YTicks) > 7 {
						t.Errorf("%v has a point at %v, and the ticks %v", values, p, c.YTicks)
					}
				}
			}
		}
	}
}

func TestTextStaysText(t *testing.T) {
	const text = `</title></script><img src=x>"`
	r := &Run{Model: text, Setup: text, Settings: []config.Setting{{Key: text, Value: text, Source: text}}}
	r.Data = []DataSet{{Name: text, Facts: []string{text}}}
	r.Evaluation(text).Add(0, 1)
	if got := render(t, r); strings.Contains(got, "<img") || strings.Count(got, "&lt;img") != 9 {
		t.Errorf("the text is not escaped in all nine places:\n%s", got)
	}
}

func TestAnswersStayTextAndReplaceEarlierOnes(t *testing.T) {
	const text = "</section></main>\n<section class=\"answers\"><img src=x>"
	answers := func(text string) Answers {
		return Answers{{text, 1, []Model{{text, text}}, []Example{{text, text, text, []Answer{{text, text, true}}}}}}
	}
	want := render(t, &Run{Answers: answers(text)})
	if strings.Contains(want, "<img") || strings.Count(want, "&lt;img") != 8 {
		t.Errorf("the text is not escaped in all eight places:\n%s", want)
	}
	for _, earlier := range []Answers{nil, answers(text + text)} {
		if got, err := answers(text).Into([]byte(render(t, &Run{Answers: earlier}))); err != nil || string(got) != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
	if long := render(t, &Run{Answers: Answers{{Examples: []Example{{Prompt: strings.Repeat("é", 1e5)}}}}}); len(long) > len(want)+3000 {
		t.Errorf("a long prompt makes a page of %d bytes", len(long))
	}
}

func TestOnlyARunInProgressReloads(t *testing.T) {
	for _, state := range []State{Training, Finished, Stopped} {
		if reloads := strings.Contains(render(t, &Run{State: state}), "reload"); reloads != (state == Training) {
			t.Errorf("%s: reloading is %v", state, reloads)
		}
	}
}
