package train

import (
	"math"
	"testing"
)

// Training measures the same losses through the loss kernel: before its first step, and after its last.
func TestEvaluateAgreesWithTraining(t *testing.T) {
	lora := settings{"adapter": "lora", "lora_target_linear": true}
	for name, changes := range map[string]settings{
		"whole": {}, "bf16": {"bf16": true}, "lora": lora, "gpt2": {"base_model": "testdata/gpt2/base"},
		"qlora": lora.with(settings{"adapter": "qlora", "load_in_4bit": true}),
		"split": {"tensor_parallel_size": 2},
	} {
		t.Run(name, func(t *testing.T) {
			changes = changes.with(settings{
				"max_steps": 4, "val_set_size": 3, "micro_batch_size": 2, "test_datasets": dataOf(t, row(9, 4), row(5, 2)),
			})
			ranks, _ := changes["tensor_parallel_size"].(int)
			o := succeedOn(t, ranks, changes)
			before, after := o.evaluations[0], o.evaluations[len(o.evaluations)-1]
			var left int64 = -1
			which := EvaluateOptions{Progress: func(done, total int64) { left = total - done }}
			sets := must(Evaluate(t.Context(), configure(t, changes.with(settings{"output_dir": o.dir})), Options{}, which))
			if len(sets) != 2 || sets[0].Name != "validation" || sets[1].Rows != 2 || sets[1].Labels != 6 || left != 0 {
				t.Fatalf("the sets are %+v, with %d tokens left", sets, left)
			}
			wantNear(t, "the tuned validation loss", sets[0].Tuned.Loss, after.Loss, 1e-5)
			wantNear(t, "the tuned test loss", sets[1].Tuned.Loss, after.Tests[0].Loss, 1e-5)
			wantNear(t, "the perplexity", sets[1].Base.Perplexity, math.Exp(sets[1].Base.Loss), 1e-12)
			if name != "qlora" { // whose base is measured as it was published
				wantNear(t, "the base's validation loss", sets[0].Base.Loss, before.Loss, 1e-5)
			}
		})
	}
}

func TestEvaluateFallsBackOnTheTrainingRows(t *testing.T) {
	var notice string
	options := Options{Callbacks: Callbacks{Notice: func(message string) { notice += message }}}
	sets := must(Evaluate(t.Context(), configure(t, nil), options, EvaluateOptions{Model: ModelChoice{Base: true}}))
	wantWords(t, notice, "no rows are held out")
	if len(sets) != 1 || sets[0].Name != "train" || sets[0].Tuned != nil {
		t.Errorf("the sets are %+v", sets)
	}
	_, err := Evaluate(t.Context(), configure(t, nil), Options{}, EvaluateOptions{})
	wantError(t, err, "holds no trained model")
}
