package config

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestSteps(t *testing.T) {
	for _, test := range []struct {
		text        string
		rows, ranks int
		want        Steps // PerEpoch, Total, Warmup, Logging, Eval, Save
	}{
		{"", 10, 1, Steps{10, 10, 0, 1, 0, 10}},
		{"", 50, 1, Steps{50, 50, 2, 1, 0, 50}},
		{"", 1000, 1, Steps{1000, 1000, 30, 5, 0, 1000}},
		{"", 100_000, 1, Steps{100_000, 100_000, 100, 10, 0, 100_000}},
		{"micro_batch_size: 2\nnum_epochs: 2", 5, 1, Steps{3, 6, 0, 1, 0, 3}},
		{"micro_batch_size: 16\nnum_epochs: 7", 17, 1, Steps{2, 14, 0, 1, 0, 2}},
		{"num_epochs: 1.1", 50, 1, Steps{50, 55, 2, 1, 0, 50}},
		{"num_epochs: 2.5\nsaves_per_epoch: 1", 3, 1, Steps{3, 8, 0, 1, 0, 3}},
		{"num_epochs: 1e-9", 3, 1, Steps{3, 1, 0, 1, 0, 3}},
		{"max_steps: 40\nsaves_per_epoch: 4", 1000, 1, Steps{1000, 40, 2, 1, 0, 10}},
		{"max_steps: 200\nwarmup_ratio: 0.1", 10, 1, Steps{10, 200, 20, 1, 0, 10}},
		{"gradient_accumulation_steps: 2\nnum_epochs: 0.5", 100, 4, Steps{13, 7, 0, 1, 0, 13}},
		{"max_steps: 25", 10, 1, Steps{10, 25, 0, 1, 0, 10}},
		{"warmup_steps: 1", 10, 1, Steps{10, 10, 1, 1, 0, 10}},
		{"warmup_steps: 0", 1000, 1, Steps{1000, 1000, 0, 5, 0, 1000}},
		{"warmup_ratio: 0", 1000, 1, Steps{1000, 1000, 0, 5, 0, 1000}},
		{"warmup_ratio: 0.25", 15, 1, Steps{15, 15, 3, 1, 0, 15}},
		{"warmup_ratio: 0.1", 15, 1, Steps{15, 15, 2, 1, 0, 15}},
		{"warmup_ratio: 0.01", 15, 1, Steps{15, 15, 0, 1, 0, 15}},
		{"warmup_steps: 0.25\nlogging_steps: 0.1", 15, 1, Steps{15, 15, 4, 2, 0, 15}},
		{"evals_per_epoch: 4", 15, 1, Steps{15, 15, 0, 1, 0, 15}},
		{"val_set_size: 2\nnum_epochs: 2", 15, 1, Steps{15, 30, 0, 1, 15, 15}},
		{"val_set_size: 2\nnum_epochs: 2\nevals_per_epoch: 4", 15, 1, Steps{15, 30, 0, 1, 4, 15}},
		{"val_set_size: 2\nevals_per_epoch: 1", 15, 1, Steps{15, 15, 0, 1, 15, 15}},
		{"val_set_size: 2\neval_steps: 0.5", 15, 1, Steps{15, 15, 0, 1, 8, 15}},
		{"val_set_size: 2\neval_steps: 6", 15, 1, Steps{15, 15, 0, 1, 6, 15}},
		{"val_set_size: 2\neval_strategy: steps\nlogging_steps: 3", 15, 1, Steps{15, 15, 0, 3, 3, 15}},
		{"val_set_size: 2\neval_strategy: no", 15, 1, Steps{15, 15, 0, 1, 0, 15}},
	} {
		if got := mustParse(t, minimal+test.text, nil).Steps(test.rows, test.ranks); got != test.want {
			t.Errorf("%q on %d rows: got %+v, want %+v", test.text, test.rows, got, test.want)
		}
	}
}

func TestStepsDependOnTheGlobalBatchAndStayInTheRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows, ranks := rapid.IntRange(1, 1e6).Draw(t, "rows"), rapid.IntRange(1, 64).Draw(t, "ranks")
		fraction := rapid.Float64Range(1e-9, 0.999).Draw(t, "fraction")
		text := minimal + fmt.Sprintf("num_epochs: %v\nval_set_size: 1\n", rapid.Float64Range(1e-3, 9).Draw(t, "epochs")) +
			fmt.Sprintf("warmup_steps: %[1]v\nlogging_steps: %[1]v\neval_steps: %[1]v\n", fraction)
		resolve := func(accumulation, ranks int) Steps {
			c, err := parse(text, map[string]string{"gradient_accumulation_steps": fmt.Sprint(accumulation)})
			if err != nil {
				t.Fatal(err)
			}
			return c.Steps(rows, ranks)
		}
		s := resolve(1, ranks)
		if alone := resolve(ranks, 1); s != alone {
			t.Fatalf("%+v on %d ranks, %+v on one", s, ranks, alone)
		}
		if min(s.Warmup, s.Logging, s.Eval) < 1 || max(s.Warmup, s.Logging, s.Eval) > s.Total {
			t.Fatalf("%+v", s)
		}
	})
}

func TestARunMakesItsEpochsAndSavesAtTheirEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows, ranks := rapid.IntRange(1, 1e5).Draw(t, "rows"), rapid.IntRange(1, 9).Draw(t, "ranks")
		size, hundredths := rapid.IntRange(1, 64).Draw(t, "size"), rapid.IntRange(1, 5000).Draw(t, "hundredths")
		c, err := parse(minimal+fmt.Sprintf("micro_batch_size: %d\nnum_epochs: %de-2\nsaves_per_epoch: 1", size, hundredths), nil)
		if err != nil {
			t.Fatal(err)
		}
		s := c.Steps(rows, ranks)
		perEpoch := (rows + size*ranks - 1) / (size * ranks)
		if s.Total != (hundredths*perEpoch+99)/100 || s.Save != perEpoch {
			t.Fatalf("%+v, with epochs of %d steps", s, perEpoch)
		}
	})
}
