package train

import (
	"slices"
	"testing"
)

func TestEveryEpochIsTrainedThoughItEndsWithAShortStep(t *testing.T) {
	for _, c := range []struct {
		ranks  int
		packed bool
	}{{1, false}, {3, false}, {2, true}} {
		o := succeedOn(t, c.ranks, settings{
			"datasets": dataOf(t, slices.Repeat([]settings{row(5, 2)}, 13)...), "sample_packing": c.packed, "sequence_len": 5,
			"micro_batch_size": 2, "gradient_accumulation_steps": 2, "num_epochs": 4, "max_steps": 0, "logging_steps": 1,
		})
		if epochs := o.logs[len(o.logs)-1].Epoch; epochs != 4 || o.summary.Tokens != 4*13*5 {
			t.Errorf("%+v: %v epochs and %d tokens", c, epochs, o.summary.Tokens)
		}
	}
}
