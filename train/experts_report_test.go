package train

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/run/record"
)

// The last step has fewer rows than there are micro-batches, so some are empty.
func TestTheBalancingLossIsTheSameOnAnyLayout(t *testing.T) {
	const weight = 0.5
	common := settings{
		"base_model": "../internal/model/family/testdata/qwen3_moe", "max_steps": 2, "optimizer": "sgd",
		"datasets":                  dataOf(t, row(9, 2), row(4, 3), row(17, 5), row(2, 1), row(11, 8)),
		"overrides_of_model_config": settings{"output_router_logits": true, "router_aux_loss_coef": weight},
	}
	whole := succeed(t, common.with(settings{"micro_batch_size": 4}))
	split := succeedOn(t, 2, common.with(settings{
		"micro_batch_size": 1, "gradient_accumulation_steps": 2, "gradient_checkpointing": true,
	}))
	plain := succeed(t, common.with(settings{
		"micro_batch_size": 4, "max_steps": 1, "overrides_of_model_config": settings{"output_router_logits": false},
	}))
	want := entries(t, whole.dir)
	for i, got := range entries(t, split.dir) {
		for _, key := range []string{"loss", "aux_loss", "grad_norm", "expert_imbalance"} {
			if !(math.Abs(got[key].(float64)/want[i][key].(float64)-1) < 1e-5) {
				t.Errorf("step %d has %s %v when split, and %v when whole", i+1, key, got[key], want[i][key])
			}
		}
	}
	first := entries(t, plain.dir)[0]
	added := want[0]["loss"].(float64) - first["loss"].(float64)
	if !(math.Abs(added-weight*want[0]["aux_loss"].(float64)) < 1e-5) {
		t.Errorf("the loss gains %v from a balancing loss of %v", added, want[0]["aux_loss"])
	}
	if first["aux_loss"] != nil || first["expert_imbalance"] != want[0]["expert_imbalance"] {
		t.Errorf("without the loss, the log has %v", first)
	}
	report := string(must(os.ReadFile(filepath.Join(split.dir, record.ReportFile))))
	if !strings.Contains(report, "steps 1 to 2") {
		t.Error("the report has no map of the experts")
	}
}
