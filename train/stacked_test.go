package train

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/tensor"
)

// The files come from reference/stacked_golden.py.
const stackedGolden = "testdata/stacked"

func wantCloseWeights(t *testing.T, got, want string) {
	t.Helper()
	ours, theirs := readWeights(t, got), readWeights(t, want)
	if !maps.EqualFunc(ours, theirs, func(a, b *tensor.Tensor) bool {
		return slices.Equal(a.Shape(), b.Shape()) && distance(a.Float32s(), b.Float32s()) < 1e-5
	}) {
		t.Errorf("the tensors %v differ from those of %s, %v", ours, want, theirs)
	}
}

func TestAdaptersOfExpertsTrainAndMergeAsPEFTs(t *testing.T) {
	for name, ranks := range map[string]int{"mixtral": 1, "gpt_oss": 2, "llama4_text": 1} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(stackedGolden, name)
			run := zero(3).with(settings{
				"base_model": filepath.Join(dir, "base"), "adapter": "lora", "lora_model_dir": filepath.Join(dir, "adapter"),
				"optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "warmup_steps": 0,
				"micro_batch_size": 4 / ranks, "max_steps": 1, "save_steps": 1,
			})
			trained := succeedOn(t, ranks, run).dir
			wantCloseWeights(t, trained, filepath.Join(dir, "trained.safetensors"))
			for _, adapter := range []string{trained, filepath.Join(trained, "checkpoint-1")} {
				merged := merge(t, run.with(settings{"lora_model_dir": adapter}))
				wantCloseWeights(t, merged, filepath.Join(dir, "merged.safetensors"))
			}
		})
	}
}

func TestAnAdapterOfExpertsMustAgreeWithTheConfig(t *testing.T) {
	dir := filepath.Join(stackedGolden, "gpt_oss")
	run := settings{"base_model": filepath.Join(dir, "base"), "adapter": "lora", "lora_model_dir": filepath.Join(dir, "adapter")}
	wantError(t, attempt(t, 1, run.with(settings{"lora_target_parameters": "experts.down_proj"})).err,
		"[down_proj] conflicts with target_parameters", peft.ConfigFile)
}
