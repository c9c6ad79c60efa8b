package train

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const expertCount, expertWidth = 12, 5

// mixtureOf returns a run of a tiny mixture of experts, from random weights.
func mixtureOf(t *testing.T, modelType string, changes settings) settings {
	model := settings{
		"model_type": modelType, "vocab_size": 31, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.2,
		"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4, "num_experts_per_tok": 3,
	}.with(map[string]settings{
		"qwen3_moe": {"num_experts": expertCount, "moe_intermediate_size": expertWidth},
		"gpt_oss":   {"num_local_experts": expertCount, "intermediate_size": expertWidth},
		"glm4_moe": {
			"n_routed_experts": expertCount, "moe_intermediate_size": expertWidth, "intermediate_size": 8,
			"first_k_dense_replace": 1,
		},
	}[modelType]).with(changes)
	return steady(settings{"base_model": filepath.Dir(writeJSON(t, "config.json", model)), "reinit_weights": true})
}

var (
	someExperts = settings{"unfrozen_parameters": []string{"model.layers.1.mlp.experts.*[5:8]", "lm_head"}}
	expertLoRA  = settings{
		"adapter": "lora", "lora_r": 2, "lora_dropout": 0, "lora_target_modules": []string{"q_proj"},
		"lora_target_parameters": []string{"experts.gate_up_proj", "experts.down_proj"},
	}
	expertQLoRA = expertLoRA.with(settings{"load_in_4bit": true, "quantize_moe_experts": true})
)

// drawMixtureRuns returns a run of a mixture for one rank, and the same for several. Its 17 rows leave some ranks without any.
func drawMixtureRuns(t *testing.T, seed uint64) (run, spread settings, ranks int) {
	rng := rand.New(rand.NewPCG(seed, 0))
	replicate, shard, expert, tensorRanks := pick(rng, 1, 1, 2), pick(rng, 1, 1, 2), pick(rng, 1, 2, 2, 3), pick(rng, 1, 1, 2)
	accumulation := pick(rng, 1, 2)
	run = mixtureOf(t, pick(rng, "qwen3_moe", "gpt_oss", "glm4_moe"), nil)
	parts := []settings{nil, someExperts, expertLoRA, expertQLoRA}
	run = run.with(parts[seed%4]).with(settings{
		"seed": seed, "val_set_size": pick(rng, 0, 3), "micro_batch_size": pick(rng, 1, 2),
		"gradient_accumulation_steps": accumulation * replicate * shard * expert,
	})
	return run, run.with(drawStage(rng, shard)).with(settings{
		"dp_replicate_size": replicate, "dp_shard_size": shard, "expert_parallel_size": expert,
		"tensor_parallel_size": tensorRanks, "gradient_accumulation_steps": accumulation,
		"gradient_checkpointing": pick(rng, false, true), "compile": pick(rng, true, true, false),
	}), replicate * shard * expert * tensorRanks
}

func TestAnyLayoutOfExpertsTrainsAsOneRank(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run, spread, ranks := drawMixtureRuns(t, seed)
			t.Log(spread)
			wantSameTraining(t, succeedOn(t, ranks, spread).dir, succeed(t, run).dir)
		})
	}
}

func TestExpertsResumeOnAnotherLayout(t *testing.T) {
	model := mixtureOf(t, "qwen3_moe", settings{"num_hidden_layers": 1})
	run := resumable(t, model.with(settings{"overrides_of_model_config": nil}))
	batch := func(size int) settings { return run.with(settings{"micro_batch_size": size}) }
	stopAfter(t, 1, 3, batch(2).with(zero(3)).with(settings{"expert_parallel_size": 3}))
	stopAfter(t, 2, 4, batch(3).with(settings{"expert_parallel_size": 2, "tensor_parallel_size": 2}))
	moved := succeedOn(t, 2, batch(3).with(zero(1)))
	wantWords(t, moved.remarks, "checkpoint-2")
	wantSameTraining(t, moved.dir, succeed(t, elsewhere(t, batch(6))).dir)
}

func TestAReproducibleMixtureKeepsItsBitsOnMoreRanks(t *testing.T) {
	run := mixtureOf(t, "gpt_oss", settings{"num_hidden_layers": 1})
	run = run.with(settings{"reproducible": true, "tensor_parallel_size": 2})
	want := succeedOn(t, 2, run.with(settings{"gradient_accumulation_steps": 2}))
	wantSameBits(t, succeedOn(t, 4, run.with(zero(3))).dir, want.dir)
}

func TestExpertsStayOnTheirRanks(t *testing.T) {
	// These experts outweigh all else, and the tokens of a step are few.
	run := mixtureOf(t, "qwen3_moe", settings{"moe_intermediate_size": 4096}).with(settings{
		"gradient_accumulation_steps": 2, "optimizer": "adamw_8bit",
	})
	alone := planOn(t, 1, run.with(settings{"gradient_accumulation_steps": 4}))
	for _, key := range []string{"expert_parallel_size", "tensor_parallel_size"} {
		spread := run.with(settings{key: 2})
		if key == "tensor_parallel_size" {
			spread["gradient_accumulation_steps"] = 4
		}
		f := planOn(t, 2, spread)
		wantNear(t, "the weights", float64(f.Memory.Weights), float64(alone.Memory.Weights)/2, 0.01)
		wantNear(t, "the gradients", float64(f.Memory.Gradients), float64(alone.Memory.Gradients)/2, 0.01)
		wantNear(t, "the optimizer's state", float64(f.Memory.Optimizer), float64(alone.Memory.Optimizer)/2, 0.01)
		wantNear(t, "the FLOPs", f.FLOPs, alone.FLOPs, 0.01)
		if f.BytesSent > f.Memory.Weights/50 || strings.Contains(f.Explain(), "implicit") {
			t.Errorf("with %s, a rank sends %d bytes, and holds %d:\n%s", key, f.BytesSent, f.Memory.Weights, f.Explain())
		}
	}
}

func TestShardedQuantizedExpertsTravelAsCodes(t *testing.T) {
	run := mixtureOf(t, "qwen3_moe", settings{"num_hidden_layers": 1}).with(expertQLoRA).with(zero(3))
	text := planOn(t, 4, run.with(settings{"expert_parallel_size": 2, "bf16": true})).Explain()
	if strings.Contains(text, "Dequantize") {
		t.Errorf("a weight is expanded outside its product:\n%s", text)
	}
}

func TestAMixtureThatDoesNotFitIsToldToSpreadAndQuantizeItsExperts(t *testing.T) {
	run := mixtureOf(t, "qwen3_moe", settings{"num_hidden_layers": 1, "moe_intermediate_size": 1 << 12, "hidden_size": 1 << 12})
	o := attemptWith(t, Options{Ranks: 2, MaxMemory: 1 << 30}, run.with(expertLoRA))
	wantError(t, o.err, "expert_parallel_size: 2", "load_in_4bit: true, quantize_moe_experts: true")
}

func TestTheSearchTriesSpreadingExperts(t *testing.T) {
	list := choices(t, 2, mixtureOf(t, "qwen3_moe", settings{"num_hidden_layers": 1}), 1<<50)
	if !slices.ContainsFunc(list, func(c LayoutChoice) bool { return slices.Contains(c.YAML(), "expert_parallel_size: 2") }) {
		t.Errorf("no choice spreads the experts: %+v", list)
	}
}

func TestExpertsThatCannotBeSpreadAreRefused(t *testing.T) {
	mixture := mixtureOf(t, "qwen3_moe", nil)
	for _, c := range []struct {
		ranks int
		run   settings
		words string
	}{
		{2, settings{"expert_parallel_size": 2}, "expert_parallel_size: the model has no experts"},
		{5, mixture.with(settings{"expert_parallel_size": 5}), "the model's 12 experts; use one of 1, 2, 3, 4, 6, 12"},
		{8, mixture.with(settings{"expert_parallel_size": 4, "tensor_parallel_size": 2}), "the 6 experts that tensor"},
		{3, mixture.with(settings{"expert_parallel_size": 2}), "expert_parallel_size (2) needs a rank count"},
		{2, mixtureOf(t, "qwen3_moe", settings{"num_experts": 5}).with(settings{"tensor_parallel_size": 2}), "5 experts"},
	} {
		wantError(t, attemptOn(t, c.ranks, 1, c.run).err, c.words)
	}
	_, err := LoadConfig(writeConfig(t, settings{"expert_parallel_size": 2, "reproducible": true}), nil)
	wantError(t, err, "expert_parallel_size", "reproducible")
}

func TestARangeOfAStackCountsExperts(t *testing.T) {
	run := mixtureOf(t, "glm4_moe", nil)
	unfreeze := func(pattern string) settings { return run.with(settings{"unfrozen_parameters": []string{pattern}}) }
	const down = "model.layers.1.mlp.experts.down_proj"
	trained := succeed(t, unfreeze(down+"[2:9]"))
	want := []Match{{Tensor: down, Start: 2, End: 9, Rows: expertCount, Elements: 7 * 16 * expertWidth, Experts: true}}
	if got := trained.forecast.Patterns[0].Matches; !slices.Equal(got, want) {
		t.Errorf("the pattern matches %+v, want %+v", got, want)
	}
	wantError(t, attempt(t, 1, unfreeze(down+"[12]")).err, "which has 12 experts")
	wantError(t, attempt(t, 1, unfreeze(".*e_score_correction_bias")).err, "stores but never trains")
}
