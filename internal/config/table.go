package config

import "slices"

// keys returns the table of top-level keys, bound to the fields that d fills.
func (d *decoder) keys() table {
	return slices.Concat(
		d.modelKeys().about("Model"),
		d.partialKeys().about("Freezing and new tokens"),
		append(d.adapterKeys(), d.loraKeys()...).about("Adapters"),
		d.objectiveKeys().about("Preferences, rewards and distillation"),
		d.dataKeys().about("Data"),
		d.chatKeys().about("Conversations"),
		d.batchKeys().about("Batches and length"),
		d.optimizerKeys().about("Optimizer"),
		d.scheduleKeys().about("Learning-rate schedule"),
		append(d.loggingKeys(), d.answeringKeys()...).about("Logging and evaluation"),
		d.savingKeys().about("Checkpoints"),
		d.engineKeys().about("Device and precision"),
		d.shardingKeys().about("Ranks and sharding"),
		noEffectKeys(), skippedKeys(), missingMethodKeys(), missingOptionKeys())
}

func (d *decoder) modelKeys() table {
	return append(table{
		honour("base_model", &d.BaseModel, path, "",
			"The model to start from: a folder or a Hugging Face Hub id.").require(),
		honour("revision_of_model", &d.Revision, text, "",
			"The branch, tag or commit of base_model on the Hub.").alias("model_revision"),
		honour("tokenizer_config", &d.TokenizerConfig, path, "",
			"A folder or Hub id to take the tokenizer from, instead of base_model."),
		honour("tokenizer_use_mistral_common", &d.mistralCommon, boolean, "false",
			"shoal has no mistral-common, and uses the model's tokenizer.json and chat template in its place."),
		honour("overrides_of_model_config", &d.ModelOverrides, jsonObject, "",
			"Fields that replace those of the model's config.json.").alias("model_config"),
		honour("reinit_weights", &d.ReinitWeights, boolean, "false",
			"Start from random weights instead of the model's own."),
		honour("output_dir", &d.OutputDir, path, "./model-out",
			"The folder for the trained model, the checkpoints and the logs."),
	}, d.quantizationKeys()...)
}

func (d *decoder) batchKeys() table {
	return table{
		honour("micro_batch_size", &d.MicroBatchSize, integer(1, maxSize), "1",
			"The number of rows in one forward and backward pass."),
		honour("gradient_accumulation_steps", &d.GradientAccumulationSteps, integer(1, maxSize), "1",
			"The number of micro-batches whose gradients each rank adds up for one optimizer step."),
		honour("batch_size", &d.BatchSize, integer(1, maxSize), "",
			"micro_batch_size times gradient_accumulation_steps. Set it with one of them, and shoal works out the other."),
		honour("eval_batch_size", &d.EvalBatchSize, integer(1, maxSize), "",
			"The number of rows in one forward pass of an evaluation. The default is micro_batch_size."),
		honour("num_epochs", &d.NumEpochs, positiveUpTo(maxSize), "1",
			"How many passes to make over the data. A fraction of a pass is rounded up to a whole step."),
		honour("max_steps", &d.MaxSteps, integer(-1, maxExact), "",
			"Train for this many optimizer steps, whatever num_epochs says. 0 and -1 leave it unset."),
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
		lion_32bit paged_lion_8bit paged_lion_32bit galore_adamw schedule_free_adamw came_pytorch muon muon_8bit dion
		scao adamc sinkgd polora flash_adamw flash_adam flash_sgd flash_sgdw flash_lion q_galore_adamw8bit`)
	return table{
		honour("optimizer", &d.Optimizer, optimizers, "adamw_torch_fused",
			"adamw_torch, adamw_8bit (with 8-bit state) or sgd. Other names for AdamW, such as adamw_bnb_8bit, work too."),
		honour("learning_rate", &d.LearningRate, nonNegative, "", "The peak learning rate.").require(),
		honour("weight_decay", &d.WeightDecay, nonNegative, "0",
			"The weight decay. It is not applied to biases or to the weights of norms."),
		honour("adam_beta1", &d.AdamBeta1, belowOne, "0.9", "The decay rate of AdamW's first moment."),
		honour("adam_beta2", &d.AdamBeta2, belowOne, "0.999", "The decay rate of AdamW's second moment."),
		honour("adam_epsilon", &d.AdamEpsilon, positiveUpTo(1), "1e-8", "The term added to AdamW's denominator."),
		{Name: "optim_args", Type: "map", inner: optimArgKeys(&d.OptimArgs), read: (*decoder).readOptimArgs,
			Doc: "More settings for the optimizer, as a map or as text such as momentum=0.9,nesterov=true."},
		honour("max_grad_norm", &d.MaxGradNorm, clipNorm, "1",
			"Clip the gradients to this global norm. A value of 0 or less switches clipping off."),
	}
}

// optimArgKeys returns the table for optim_args.
func optimArgKeys(args *OptimArgs) table {
	return slices.Concat(
		table{
			honour("momentum", &args.Momentum, nonNegative, "0", "SGD's momentum."),
			honour("dampening", &args.Dampening, nonNegative, "0", "The dampening of SGD's momentum."),
			honour("nesterov", &args.Nesterov, boolean, "false",
				"Use Nesterov momentum in SGD. It needs a momentum above 0 and no dampening."),
			honour("maximize", &args.Maximize, boolean, "false", "Maximize the loss instead of minimizing it."),
		},
		group(NoEffect, fusedUpdate, "foreach fused capturable"),
		group(Unsupported, "AMSGrad", "amsgrad"))
}

func (d *decoder) scheduleKeys() table {
	schedulers := choice([]spelling[Scheduler]{
		{Constant, "constant"}, {ConstantWithWarmup, "constant_with_warmup"}, {Linear, "linear"}, {Cosine, "cosine"},
	}, `cosine_with_restarts cosine_with_min_lr polynomial inverse_sqrt reduce_lr_on_plateau warmup_stable_decay
		one_cycle rex log_sweep`)
	return table{
		honour("lr_scheduler", &d.LRScheduler, schedulers, "cosine",
			"How the learning rate changes over the run: constant, constant_with_warmup, linear or cosine."),
		honour("cosine_min_lr_ratio", &d.CosineMinLRRatio, ratio, "0",
			"Where the cosine schedule ends, as a fraction of learning_rate."),
		honour("warmup_steps", &d.WarmupSteps, countOrFraction, "",
			"The number of steps of linear warm-up. A value below 1 is a fraction of the run.").excluding("warmup_ratio"),
		honour("warmup_ratio", &d.WarmupRatio, ratio, "",
			"The length of the warm-up, as a fraction of the run.").excluding("warmup_steps"),
	}
}

func (d *decoder) loggingKeys() table {
	return table{
		honour("logging_steps", &d.LoggingSteps, countOrFraction, "",
			"The number of steps between log lines. A value below 1 is a fraction of the run."),
		honour("use_tensorboard", &d.UseTensorBoard, boolean, "false",
			"Also write the logs as TensorBoard event files, in output_dir/runs."),
		honour("eval_steps", &d.EvalSteps, countOrFraction, "",
			"The number of steps between evaluations. A value below 1 is a fraction of the run.").excluding("evals_per_epoch"),
		honour("evals_per_epoch", &d.EvalsPerEpoch, integer(0, maxSize), "",
			"The number of evaluations in each epoch.").excluding("eval_steps"),
		honour("eval_strategy", &d.EvalStrategy, cadences(""), "",
			"When to evaluate: steps (at an interval), epoch (after each epoch) or no (never).").alias("evaluation_strategy"),
	}
}

func (d *decoder) engineKeys() table {
	return table{
		honour("device", &d.Device, choice([]spelling[string]{
			{AutoDevice, AutoDevice}, {"cpu", "cpu"}, {"cuda", "cuda cuda:0"}, {"rocm", "rocm"}, {"xla:cpu", "xla:cpu"},
		}, "mps xpu npu tpu"), AutoDevice, "Where to run: cpu, cuda, rocm or xla:cpu. auto uses a GPU if it can."),
		honour("gpu_memory_fraction", &d.GPUMemoryFraction, positiveUpTo(1), "0.9",
			"The largest fraction of each GPU's memory that shoal takes. axolotl has no such key."),
		honour("bf16", &d.precision.bf16, booleanOr("auto"), "auto",
			"Use bfloat16 mixed precision. auto means true, unless float32 is true or the GPU has no bfloat16."),
		honour("bfloat16", &d.precision.bfloat16, boolean, "false", "Setting it to true is the same as bf16: true."),
		honour("fp16", &d.precision.fp16, boolean, "false",
			"Setting it to true is the same as bf16: true, since shoal does not compute in float16."),
		honour("float16", &d.precision.float16, boolean, "false", "The same as fp16."),
		honour("float32", &d.precision.float32, boolean, "false", "Setting it to true is the same as bf16: false."),
		honour("tf32", &d.TF32, booleanOrAuto, "false",
			"On a GPU, use TF32 for float32 matrix products, which is faster and less precise. auto means true."),
		honour("master_weights", &d.MasterWeights, boolean, "true",
			"Keep trained weights in float32. false keeps them in bf16, with stochastic rounding. axolotl has no such key."),
		honour("gradient_checkpointing", &d.checkpointing, booleanOr("offload", "offload_disk", "unsloth"), "false",
			"Recompute activations in the backward pass to save memory. offload, offload_disk and unsloth mean true."),
		honour("compile", &d.Compile, boolean, "true",
			"Fuse ops into larger kernels. false runs them one by one, for debugging. axolotl has no such key."),
		honour("reproducible", &d.Reproducible, boolean, "false",
			"Get bit-identical results on any number of data-parallel CPU ranks, at any ZeRO stage. axolotl has no such key."),
	}
}
