package config

import "slices"

// keys returns the table of top-level keys, bound to the fields that d fills.
func (d *decoder) keys() table {
	return slices.Concat(
		d.modelKeys(), d.partialKeys(), d.loraKeys(), d.dataKeys(), d.chatKeys(), d.batchKeys(),
		d.optimizerKeys(), d.scheduleKeys(), d.savingKeys(), d.engineKeys(), d.shardingKeys(),
		d.partlyAcceptedKeys(), noEffectKeys(), skippedKeys(), unsupportedKeys())
}

func (d *decoder) modelKeys() table {
	return table{
		honour("base_model", &d.BaseModel, path(), "",
			"The model to train: a folder or a Hugging Face Hub id.").require(),
		honour("revision_of_model", &d.Revision, text(), "",
			"The branch, tag or commit of base_model on the Hub.").alias("model_revision"),
		honour("tokenizer_config", &d.TokenizerConfig, path(), "",
			"Another folder or Hub id to take the tokenizer from."),
		honour("overrides_of_model_config", &d.ModelOverrides, jsonObject(), "",
			"Fields that replace those of the model's config.json.").alias("model_config"),
		honour("reinit_weights", &d.ReinitWeights, boolean(), "false",
			"Start from random weights instead of the model's own."),
		honour("output_dir", &d.OutputDir, path(), "./model-out",
			"The folder that gets the trained model and the logs."),
	}
}

func (d *decoder) batchKeys() table {
	return table{
		honour("micro_batch_size", &d.MicroBatchSize, integer(1, maxSize), "1",
			"Rows in one forward and backward pass."),
		honour("gradient_accumulation_steps", &d.GradientAccumulationSteps, integer(1, maxSize), "1",
			"Micro-batches in one optimizer step."),
		honour("batch_size", &d.BatchSize, integer(1, maxSize), "",
			"Rows in one optimizer step on each data rank; with one of the two keys above, it gives the other."),
		honour("eval_batch_size", &d.EvalBatchSize, integer(1, maxSize), "",
			"Rows in one evaluation pass; micro_batch_size if unset."),
		honour("num_epochs", &d.NumEpochs, positiveUpTo(maxSize), "1",
			"Passes over the data; may be fractional."),
		honour("max_steps", &d.MaxSteps, integer(-1, maxExact), "",
			"Optimizer steps to run, in place of num_epochs; 0 and -1 mean unset."),
	}
}

func (d *decoder) optimizerKeys() table {
	optimizers := choice([]spelling[Optimizer]{
		{AdamW, `adamw_torch adamw_torch_fused adamw_hf adamw adamw_apex_fused adamw_torch_xla
			adamw_torch_npu_fused paged_adamw_32bit`},
		{AdamW8Bit, "adamw_8bit adamw_bnb_8bit adamw_torch_8bit paged_adamw_8bit ao_adamw_8bit"},
		{SGD, "sgd"},
	}, `adamw_torch_4bit ao_adamw_4bit
		ao_adamw_fp8 adamw_anyprecision optimi_adamw adopt_adamw adafactor adagrad rmsprop ademamix lion_8bit
		lion_32bit paged_lion_8bit paged_lion_32bit galore_adamw schedule_free_adamw came_pytorch muon dion
		adamc sinkgd polora flash_adamw flash_adam flash_sgd flash_sgdw flash_lion q_galore_adamw8bit`)
	return table{
		honour("optimizer", &d.Optimizer, optimizers, "adamw_torch_fused",
			"sgd, or any name of AdamW in full precision (adamw_torch, ...) or in 8 bits (adamw_bnb_8bit, ...)."),
		honour("learning_rate", &d.LearningRate, nonNegative(), "", "The peak learning rate.").require(),
		honour("weight_decay", &d.WeightDecay, nonNegative(), "0", "Weight decay; biases and norms are exempt."),
		honour("adam_beta1", &d.AdamBeta1, belowOne(), "0.9", "The decay of AdamW's first moment."),
		honour("adam_beta2", &d.AdamBeta2, belowOne(), "0.999", "The decay of AdamW's second moment."),
		honour("adam_epsilon", &d.AdamEpsilon, positiveUpTo(1), "1e-8", "The term added to AdamW's denominator."),
		{Name: "optim_args", Type: "map", inner: optimArgKeys(&d.OptimArgs), read: (*decoder).readOptimArgs,
			Doc: "More optimizer settings, as a map or as momentum=0.9,nesterov=true."},
		honour("max_grad_norm", &d.MaxGradNorm, clipNorm(), "1",
			"Clip gradients to this global norm; 0 or less switches clipping off."),
	}
}

// optimArgKeys returns the table for optim_args.
func optimArgKeys(args *OptimArgs) table {
	return slices.Concat(
		table{
			honour("momentum", &args.Momentum, nonNegative(), "0", "SGD's momentum."),
			honour("dampening", &args.Dampening, nonNegative(), "0", "The dampening of SGD's momentum."),
			honour("nesterov", &args.Nesterov, boolean(), "false",
				"Nesterov momentum for SGD; needs momentum and no dampening."),
			honour("maximize", &args.Maximize, boolean(), "false", "Climb the loss instead of descending it."),
		},
		group(NoEffect, "the update is always one fused pass", "foreach fused capturable"),
		group(Unsupported, "AMSGrad", "amsgrad"))
}

func (d *decoder) scheduleKeys() table {
	schedulers := choice([]spelling[Scheduler]{
		{Constant, "constant"}, {ConstantWithWarmup, "constant_with_warmup"}, {Linear, "linear"}, {Cosine, "cosine"},
	}, `cosine_with_restarts cosine_with_min_lr polynomial inverse_sqrt reduce_lr_on_plateau warmup_stable_decay
		one_cycle rex log_sweep`)
	return table{
		honour("lr_scheduler", &d.LRScheduler, schedulers, "cosine",
			"constant, constant_with_warmup, linear or cosine."),
		honour("cosine_min_lr_ratio", &d.CosineMinLRRatio, ratio(), "0",
			"Where the cosine schedule ends, as a fraction of learning_rate."),
		honour("warmup_steps", &d.WarmupSteps, countOrFraction(), "",
			"Steps of linear warm-up: a count, or below 1 a fraction of the run.").excluding("warmup_ratio"),
		honour("warmup_ratio", &d.WarmupRatio, ratio(), "",
			"Warm-up as a fraction of the run.").excluding("warmup_steps"),
		honour("logging_steps", &d.LoggingSteps, countOrFraction(), "",
			"Steps between log lines: a count, or below 1 a fraction of the run."),
		honour("use_tensorboard", &d.UseTensorBoard, boolean(), "false",
			"Write the logs as TensorBoard's event files too, in output_dir/runs."),
		honour("eval_steps", &d.EvalSteps, countOrFraction(), "",
			"Steps between evaluations: a count, or below 1 a fraction of the run.").excluding("evals_per_epoch"),
		honour("evals_per_epoch", &d.EvalsPerEpoch, integer(0, maxSize), "",
			"Evaluations in each epoch.").excluding("eval_steps"),
		honour("eval_strategy", &d.EvalStrategy, cadences(""), "",
			"When to evaluate: steps, epoch or no.").alias("evaluation_strategy"),
	}
}

func (d *decoder) engineKeys() table {
	return table{
		honour("device", &d.Device, choice([]spelling[string]{
			{AutoDevice, AutoDevice}, {"cpu", "cpu"}, {"cuda", "cuda cuda:0"}, {"rocm", "rocm"}, {"xla:cpu", "xla:cpu"},
		}, "mps xpu npu tpu"), AutoDevice, "Where to run: cpu, cuda, rocm, xla:cpu, or auto for a GPU if one can be used."),
		honour("gpu_memory_fraction", &d.GPUMemoryFraction, positiveUpTo(1), "0.9",
			"The most of each GPU's memory to take; less is taken if less is free. This key is shoal's own."),
		honour("bf16", &d.precision.bf16, booleanOr("auto"), "auto",
			"Mixed precision: true, false or auto, which is true unless float32 is or the GPU lacks it."),
		honour("bfloat16", &d.precision.bfloat16, boolean(), "false", "When true, the same as bf16: true."),
		honour("fp16", &d.precision.fp16, boolean(), "false", "Runs as bf16, which needs no loss scaling."),
		honour("float16", &d.precision.float16, boolean(), "false", "The same as fp16."),
		honour("float32", &d.precision.float32, boolean(), "false", "When true, the same as bf16: false."),
		honour("tf32", &d.TF32, booleanOrAuto(), "false",
			"On a GPU, round the operands of float32 products to ten bits, for speed; auto means true."),
		honour("master_weights", &d.MasterWeights, boolean(), "true",
			"false trains in pure bf16, with stochastic rounding. This key is shoal's own."),
		honour("gradient_checkpointing", &d.checkpointing, booleanOr("offload", "offload_disk", "unsloth"), "false",
			"Recompute activations in the backward pass to save memory; the offload forms act as true."),
		honour("compile", &d.Compile, boolean(), "true",
			"Fuse the graph; false runs it op by op, for debugging. This key is shoal's own."),
		honour("reproducible", &d.Reproducible, boolean(), "false",
			"The same bits on any number of data ranks and at any ZeRO stage. This key is shoal's own."),
	}
}

// partlyAcceptedKeys returns the keys whose class depends on what they hold.
func (d *decoder) partlyAcceptedKeys() table {
	return table{
		{Name: "plugins", Class: Unsupported, read: (*decoder).readPlugins,
			Doc: "plugins that change the training"},
		{Name: "base_model_config", Class: Unsupported, read: (*decoder).readBaseModelConfig,
			Doc: "taking config.json from anywhere but base_model"},
	}
}
