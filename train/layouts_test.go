package train

import (
	"cmp"
	"slices"
	"strings"
	"testing"
)

func choices(t *testing.T, ranks int, run settings, bytes int64) []LayoutChoice {
	t.Helper()
	list, err := PlanLayouts(t.Context(), configure(t, run), Options{Ranks: ranks}, bytes)
	check(t, err)
	return list
}

// wide returns a run whose memory dwarfs the process's own, which changes from one measurement to the next.
func wide() settings {
	return settings{"gradient_accumulation_steps": 2, "overrides_of_model_config": settings{
		"hidden_size": 1 << 15, "intermediate_size": 1 << 16, "num_hidden_layers": 2,
	}}
}

func TestEachChoicePlansAsListed(t *testing.T) {
	all := choices(t, 4, wide(), 1<<50)
	// Two key-value heads allow a tensor axis of 1, with 7 layouts, or of 2, with 4; each may recompute or not.
	byTraffic := func(a, b LayoutChoice) int { return cmp.Compare(a.BytesSent, b.BytesSent) }
	if len(all) != 22 || !slices.IsSortedFunc(all, byTraffic) {
		t.Fatalf("got %d choices, want 22 with the least traffic first: %+v", len(all), all)
	}
	for _, c := range all {
		overrides := map[string]string{}
		for _, line := range c.YAML() {
			key, value, _ := strings.Cut(line, ": ")
			overrides[key] = value
		}
		f := must(Plan(t.Context(), must(LoadConfig(writeConfig(t, wide()), overrides)), Options{Ranks: 4}))
		if f.Layout != c.Layout || f.BytesSent != c.BytesSent || f.BatchSize != 8 {
			t.Errorf("%+v plans as %+v", c, f)
		}
		wantNear(t, "the peak", float64(f.PeakBytes), float64(c.PeakBytes), 0.01)
	}
}

func TestChoicesAreAllThatFit(t *testing.T) {
	all := choices(t, 4, wide(), 1<<50)
	for _, limit := range []int64{1 << 30, 100 << 30, 150 << 30} {
		want := slices.DeleteFunc(slices.Clone(all), func(c LayoutChoice) bool { return c.PeakBytes > limit })
		got := choices(t, 4, wide(), limit)
		same := slices.EqualFunc(got, want, func(a, b LayoutChoice) bool { return slices.Equal(a.YAML(), b.YAML()) })
		if !same || len(want) == len(all) || (len(want) == 0) != (limit == 1<<30) {
			t.Errorf("in %d bytes: got %+v, want %+v", limit, got, want)
		}
	}
}
