package train

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"
)

// The golden files come from reference/train_golden.py. Every way of computing a step must give PyTorch's run.
func TestFollowsPyTorch(t *testing.T) {
	ways := map[string]settings{
		"whole steps":  {"micro_batch_size": 4},
		"accumulated":  {"micro_batch_size": 1},
		"recomputed":   {"micro_batch_size": 2, "gradient_checkpointing": true},
		"not compiled": {"micro_batch_size": 4, "compile": false},
	}
	for _, family := range []string{"llama", "gpt2"} {
		dir := filepath.Join("testdata", family)
		golden := readJSON[struct {
			Settings settings
			Log      []map[string]float64
		}](t, dir, "golden.json")
		for name, way := range ways {
			t.Run(family+"/"+name, func(t *testing.T) {
				o := succeed(t, golden.Settings.with(way).with(settings{"base_model": filepath.Join(dir, "base")}))
				compareLog(t, entries(t, o.dir), golden.Log)
				compareUpdates(t, o.dir, dir)
			})
		}
	}
}

func compareLog(t *testing.T, got []settings, want []map[string]float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d entries, want %d", len(got), len(want))
	}
	for i, entry := range want {
		for key, value := range entry {
			number, ok := got[i][key].(float64)
			if !ok {
				t.Fatalf("entry %v lacks %s", got[i], key)
			}
			wantNear(t, fmt.Sprintf("%s at step %v", key, entry["step"]), number, value, 1e-4)
		}
	}
}

// compareUpdates measures each tensor's error against how far PyTorch moved it.
func compareUpdates(t *testing.T, output, golden string) {
	t.Helper()
	got, base := readWeights(t, output), readWeights(t, filepath.Join(golden, "base"))
	if len(got) != len(base) {
		t.Fatalf("%d tensors, want %d", len(got), len(base))
	}
	for name, want := range readWeights(t, filepath.Join(golden, "trained")) {
		if got[name] == nil || !slices.Equal(got[name].Shape(), want.Shape()) {
			t.Fatalf("%s is %v, want %v", name, got[name], want)
		}
		moved := distance(base[name].Float32s(), want.Float32s())
		if off := distance(got[name].Float32s(), want.Float32s()) / moved; !(off < 1e-3) {
			t.Errorf("the update of %s is off by %.1e", name, off)
		}
	}
}

func distance(a, b []float32) float64 {
	squares := 0.0
	for i := range a {
		squares += float64(a[i]-b[i]) * float64(a[i]-b[i])
	}
	return math.Sqrt(squares)
}
