package console

import (
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/train"
)

func TestHistogramCountsEveryRow(t *testing.T) {
	lengths := append(slices.Repeat([]int{2}, 100), 4, 5, 22)
	got := histogram(slices.Values(lengths))
	lines := strings.Split(strings.TrimSpace(got), "\n")
	for i, want := range map[int]string{
		0: "2 - 4 " + strings.Repeat("#", histogramWidth) + " 101", 1: "5 - 7 # 1", 2: "8 - 10 0", 6: "20 - 22 # 1",
	} {
		if len(lines) != 7 || strings.Join(strings.Fields(lines[i]), " ") != want {
			t.Fatalf("line %d is not %q:\n%s", i, want, got)
		}
	}
}

func TestSampleRowsMarkLabelsAndEscapeControls(t *testing.T) {
	runes := func(ids []int32) string { return string(ids) }
	ids := []int32("a\x1b[2J\u202eé\nb")
	labels := slices.Clone(ids)
	copy(labels[1:], slices.Repeat([]int32{train.IgnoreLabel}, 4))
	mark := highlightFor(new(strings.Builder))
	if got, want := mark.row(ids, labels, runes), "a\\x1b[2J«\\u202eé\\n\nb»"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	long := slices.Repeat([]int32{'x'}, 1+5*shownTokens)
	if got := mark.row(long, long, runes); !strings.Contains(got, "x [... 300 tokens ...] x") {
		t.Errorf("got %q", got)
	}
}
