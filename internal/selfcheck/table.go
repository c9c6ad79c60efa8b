package selfcheck

import (
	"slices"

	"github.com/shoal/shoal/tensor"
)

// Cases returns all that the check runs. Those on several devices come last, since they are the likeliest to hang.
func Cases() []Case {
	return slices.Concat(
		everyOp("ops/float32", inType(tensor.Float32)),
		everyOp("ops/float16", inType(tensor.Float16)),
		everyOp("ops/bfloat16", inType(tensor.BFloat16)),
		[]Case{
			{Name: "stored-formats", Run: storedFormats},
			{Name: "bad-indices", Run: badIndices},
			padding("padding/whole", 1),
			{Name: "cached-program", Run: cachedProgram},
		},
		attention("64", attentionTest{heads: 2, kvHeads: 2, size: 64}),
		attention("128-gqa", attentionTest{heads: 4, kvHeads: 2, size: 128, bounded: true}),
		attention("64-gqa-window", attentionTest{heads: 4, kvHeads: 1, size: 64, window: 100, bounded: true}),
		[]Case{
			{Name: "paged/prompt", Run: cacheTest{isOne: true}.run},
			{Name: "paged/batch", Run: cacheTest{}.run},
			{Name: "sampling", Run: sampling},

			training("train/float32", way{model: llama, settings: validation}),
			training("train/bf16", wide(bf16, 1, roundedToBF16)),
			training("train/accumulation", way{model: llama, settings: accumulation}),
			training("train/accumulation-bf16", wide(accumulation.with(bf16), 1, roundedToBF16)),
			training("train/tf32", wide(settings{"tf32": true}, 1, roundedToBF16)),
			training("train/checkpointing", way{model: deepLlama, settings: checkpointing}),
			training("train/packing", way{model: llama, settings: packing}),
			training("train/packing-bf16", wide(packing.with(bf16, checkpointing), 1, roundedToBF16)),
			training("train/frozen-rows", way{model: deepLlama, settings: someRows}),
			training("train/lora", way{model: llama, settings: lora}),
			training("train/lora-bf16", wide(lora.with(bf16), 1, roundedToBF16)),
			training("train/qlora", way{model: llama, settings: qlora}),
			training("train/adamw-8bit", wide(eightBit, 1, roundedMoments)),
			training("train/pure-bf16", wide(pureBF16, 1, roundedToBF16)),
			training("train/pure-bf16-8bit", wide(pureBF16.with(eightBit), 1, roundedToBF16)),
			training("train/gpt2", way{model: gpt2}),
			training("train/hybrid", way{model: hybrid, settings: packing}),
			training("train/dpo-bf16", onPairs(wide(dpo.with(bf16), 1, roundedToBF16))),
			training("train/grpo", way{model: llama, settings: grpo, text: spellingPrompts}),
			resuming("resume/on-the-cpu", way{model: llama, settings: dropout.with(warmUp)}, true),
			resuming("resume/on-the-device", way{model: llama, settings: dropout.with(warmUp)}, false),
			using("evaluate-generate/float32", tensor.Float32, 1e-5),
			using("evaluate-generate/bf16", tensor.BFloat16, 1e-2),

			collectives("collectives/2", 2),
			collectives("collectives/3", 3),
			collectives("collectives/2x2", 2, 2),
			collectives("collectives/4x2", 4, 2),
			padding("padding/split", 3),
		},
		everyOp("layouts", spreadOver(2)),
		[]Case{
			training("parallel/zero1-lora", way{model: llama, settings: zero(1).with(lora), ranks: 2}),
			training("parallel/zero2-dropout", way{model: llama, settings: zero(2).with(accumulation, dropout), ranks: 2}),
			training("parallel/zero3-bf16", wide(zero(3).with(bf16), 2, roundedToBF16)),
			training("parallel/zero3-frozen-rows", way{model: deepLlama, settings: zero(3).with(someRows), ranks: 3}),
			training("parallel/tensor", way{model: llama, settings: tensorParallel, ranks: 2}),
			training("parallel/fsdp-by-tensor", way{model: deepLlama, settings: fsdpByTensor, ranks: 4}),
			training("parallel/experts", way{model: mixture, settings: zero(3).with(expertsByTensor), ranks: 4}),
		},
	)
}

// What the runs change in usualRun.
var (
	validation      = settings{"val_set_size": 6, "eval_steps": 2}
	bf16            = settings{"bf16": true}
	accumulation    = settings{"gradient_accumulation_steps": 2}
	checkpointing   = settings{"gradient_checkpointing": true}
	packing         = settings{"sample_packing": true, "micro_batch_size": 2}
	lora            = settings{"adapter": "lora", "lora_target_linear": true, "lora_dropout": 0.1}
	qlora           = lora.with(settings{"adapter": "qlora", "load_in_4bit": true})
	dpo             = settings{"rl": "dpo", "dpo_loss_type": []string{"sigmoid", "sft"}}
	eightBit        = settings{"optimizer": "adamw_bnb_8bit"}
	pureBF16        = bf16.with(settings{"master_weights": false})
	dropout         = settings{"overrides_of_model_config": settings{"attention_dropout": 0.2}}
	warmUp          = settings{"lr_scheduler": "cosine", "warmup_steps": 2}
	tensorParallel  = settings{"tensor_parallel_size": 2}
	fsdpByTensor    = tensorParallel.with(settings{"dp_shard_size": 2})
	expertsByTensor = tensorParallel.with(settings{"expert_parallel_size": 2})
	grpo            = settings{"rl": "grpo", "micro_batch_size": 8, "trl": settings{
		"num_generations": 4, "max_completion_length": 6, "num_iterations": 2, "beta": 0.1, "temperature": 0.8,
		"reward_funcs": []settings{{"type": "regex", "pattern": "[a-z]"}},
	}}
	someRows = settings{
		"unfrozen_parameters": []string{"^model.embed_tokens.weight$[3:20]", "^lm_head.weight$[:9]", "model.layers.1.mlp"},
	}
)

// zero returns the settings of a ZeRO stage, at the last of which every parameter is sharded.
func zero(stage int) settings {
	return settings{"deepspeed": settings{
		"zero_optimization": settings{"stage": stage, "stage3_param_persistence_threshold": 0},
	}}
}

// wide returns a run of wideLlama. At the usual rate its loss would leap about, and magnify every rounding.
func wide(changes settings, ranks int, coarse *limits) way {
	return way{model: wideLlama, settings: changes.with(settings{"learning_rate": 1e-3}), ranks: ranks, coarse: coarse}
}

func onPairs(w way) way {
	w.text = spellingPairs
	return w
}
