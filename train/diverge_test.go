package train

import (
	"slices"
	"testing"
)

func TestADivergedRunFailsAndKeepsItsLastGoodCheckpoint(t *testing.T) {
	for _, steps := range []int{2, 3, 6, 30} {
		for _, ranks := range []int{1, 2} {
			run := settings{ // step 1 has a rate of 0, and step 2 wrecks the weights
				"output_dir": t.TempDir(), "max_steps": steps, "save_steps": 1, "save_total_limit": 1,
				"learning_rate": 1e30, "lr_scheduler": "constant_with_warmup", "warmup_steps": 1,
			}
			o := attemptOn(t, ranks, 1, run)
			wantError(t, o.err, "diverged", "saved no model", checkpointIn(o.dir, 1), "learning_rate")
			wantNoModel(t, o.dir)
			if got := checkpoints(o.dir); !slices.Equal(got, []int{1}) {
				t.Errorf("after %d steps the checkpoints are %v, want only the first", steps, got)
			}
			again := succeedOn(t, ranks, run.with(settings{"learning_rate": 1e-3, "resume_from_checkpoint": true}))
			wantWords(t, again.remarks, "after step 1", "learning_rate was 1e+30 and is now 0.001")
			if got := checkpoints(o.dir); !slices.Equal(got, []int{steps}) {
				t.Errorf("after resuming the checkpoints are %v, want only the last", got)
			}
		}
	}
}

func TestOneBadBatchIsNoDivergence(t *testing.T) {
	good, bad := row(5, 3), settings{"input_ids": []int{1, 30, 2}}
	o := succeed(t, settings{"base_model": poisoned(t), "datasets": dataOf(t, good, bad, good, good, bad), "save_steps": 2})
	if got := checkpoints(o.dir); !slices.Equal(got, []int{3, 4, 5}) || o.summary.SkippedSteps != 2 {
		t.Errorf("the checkpoints are %v, and %d steps were skipped", got, o.summary.SkippedSteps)
	}
}

// A typo such as 2e4 for 2e-4 wrecks the weights, although every number stays finite.
func TestAnExplodedLossIsDivergenceToo(t *testing.T) {
	for _, steps := range []int{2, 5, 30} {
		o := attempt(t, 1, settings{
			"max_steps": steps, "save_steps": 1, "save_total_limit": 1,
			"learning_rate": 200, "lr_scheduler": "constant_with_warmup", "warmup_steps": 1,
		})
		wantError(t, o.err, "diverged", checkpointIn(o.dir, 1))
		wantNoModel(t, o.dir)
		if o.summary.SkippedSteps != 0 {
			t.Errorf("%d steps were not finite, so this tests nothing new", o.summary.SkippedSteps)
		}
	}
}
