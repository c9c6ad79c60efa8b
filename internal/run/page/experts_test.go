package page

import (
	"strings"
	"testing"
)

func TestTheLoadOnEachExpertIsShownOnlyForAMixture(t *testing.T) {
	r := &Run{Steps: 9, Experts: Load{Layers: []int{1, 3}}}
	if text := render(t, r); strings.Contains(text, "Load on each") || strings.Contains(text, "Balancing") {
		t.Error("a run that has counted nothing shows experts")
	}
	r.Balance.Add(4, 2)
	r.Experts.Add(4, 10, []float32{0.5, 0.5, 0.5, 0.5, 1, 0, 0, 1})
	r.Experts.Add(5, 30, []float32{0.5, 0.5, 0.5, 0.5, 0, 1, 0, 1})
	text := render(t, r)
	for _, want := range []string{
		"Balancing loss", "over steps 4 to 5", "expert 3 of layer 3, with 2 times", "chose: 1 of 8",
		`data-percents="100 100 100 100,50 150 0 200"`, `opacity="1" d="M2 1.5h1"`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
