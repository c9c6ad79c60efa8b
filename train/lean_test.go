package train

import (
	"fmt"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func eightBitAdamW() settings { return settings{"optimizer": "adamw_bnb_8bit"} }
func pureBF16() settings      { return settings{"bf16": true, "master_weights": false} }

func TestLeanOptimizersTakeLessMemory(t *testing.T) {
	run := large(t).with(settings{"micro_batch_size": 4, "gradient_accumulation_steps": 2})
	full, pure := planFor(t, run).Memory, planFor(t, run.with(pureBF16())).Memory
	eightBit := planFor(t, run.with(eightBitAdamW())).Memory
	wantNear(t, "8-bit moments", float64(eightBit.Optimizer), float64(full.Optimizer)*8.5/32, 0.01)
	wantNear(t, "bf16 moments", float64(pure.Optimizer), float64(full.Optimizer)/2, 0.01)
	wantNear(t, "bf16 weights", float64(pure.Weights), float64(full.Weights)/2, 0.01)
	wantNear(t, "the accumulators", float64(pure.Gradients), float64(full.Gradients), 0)
}

// With both betas 0, each of AdamW's updates has the size of the learning rate: 1/400 of bf16's spacing below 1.
func TestPureBF16KeepsSmallUpdates(t *testing.T) {
	base := alterModel(t, tensor.BFloat16, func(weights map[string]*tensor.Tensor) {
		for i := range weights["lm_head.weight"].Float32s() {
			weights["lm_head.weight"].Float32s()[i] = 1
		}
	})
	o := succeed(t, pureBF16().with(unfreezing("lm_head")).with(settings{
		"base_model": base, "datasets": dataOf(t, row(2, 1)), "learning_rate": 1e-5, "max_steps": 1000,
		"logging_steps": 1000, "adam_beta1": 0, "adam_beta2": 0, "save_strategy": "no",
	}))
	head, moved := readWeights(t, o.dir)["lm_head.weight"].Float32s(), 0.0
	for _, w := range head {
		moved += float64(max(w-1, 1-w))
	}
	wantNear(t, "the mean distance moved", moved/float64(len(head)), 0.01, 0.1)
}

// A sum in another order can tip a rounding, so here the runs are compared by their losses, not bit by bit.
func TestAnyLayoutTrainsLeanAsOneRank(t *testing.T) {
	for seed := range uint64(16) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			run, spread, ranks := drawRuns(seed)
			lean, tolerance := eightBitAdamW().with(settings{"optim_args": nil, "adam_epsilon": 1e-4}), 1e-4
			if seed%2 == 1 {
				lean, tolerance = pureBF16(), 1.0/256
			}
			// The tables must be large enough for their moments to be quantized. Both runs share this map.
			run["overrides_of_model_config"].(settings)["vocab_size"] = 1399
			got, want := succeedOn(t, ranks, spread.with(lean)).logs, succeed(t, run.with(lean)).logs
			if len(got) != len(want) || len(want) == 0 {
				t.Fatalf("the runs logged %d and %d steps", len(got), len(want))
			}
			for i := range want {
				wantNear(t, "the loss", got[i].Loss, want[i].Loss, tolerance)
				wantNear(t, "the norm", got[i].GradNorm, want[i].GradNorm, 10*tolerance)
			}
		})
	}
}
