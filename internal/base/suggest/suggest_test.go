package suggest

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestNearest(t *testing.T) {
	known := []string{"learning_rate", "seed", "bf16", "fp16", "warmup_steps", "warmup_ratio"}
	for name, want := range map[string]string{
		"learning_rte":             "learning_rate",
		"Learning-Rate":            "learning_rate",
		"sede":                     "seed",
		"warmup_ration":            "warmup_ratio",
		"bp16":                     "bf16",
		"colour":                   "",
		"":                         "",
		strings.Repeat("x", 1<<16): "",
	} {
		if got := Nearest(name, known); got != want {
			t.Errorf("Nearest(%.20q) = %q, want %q", name, got, want)
		}
	}
}

func TestHint(t *testing.T) {
	if got := Hint("sed", []string{"seed"}); got != "; did you mean seed?" {
		t.Errorf("hint for a near name: %q", got)
	}
	if got := Hint("colour", []string{"seed"}); got != "" {
		t.Errorf("hint for a far name: %q", got)
	}
}

func TestDistanceIsSymmetricAndBounded(t *testing.T) {
	word := rapid.SliceOfN(rapid.RuneFrom([]rune("abc")), 0, 8)
	rapid.Check(t, func(t *rapid.T) {
		a, b := word.Draw(t, "a"), word.Draw(t, "b")
		edits := distance(a, b)
		if edits != distance(b, a) || (edits == 0) != (string(a) == string(b)) ||
			edits < len(a)-len(b) || edits > max(len(a), len(b)) {
			t.Fatalf("distance(%q, %q) = %d", string(a), string(b), edits)
		}
	})
}
