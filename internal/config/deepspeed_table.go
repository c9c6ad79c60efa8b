package config

import "slices"

// deepSpeedKeys returns the table for the top level of a DeepSpeed config.
func (d *decoder) deepSpeedKeys() table {
	size := integer(1, maxSize)
	return slices.Concat(
		table{
			honour("train_batch_size", &d.GlobalBatchSize, size, "",
				"The number of rows in one optimizer step, over all data-parallel ranks.").orAuto(),
			mirror("train_micro_batch_size_per_gpu", "micro_batch_size", &d.MicroBatchSize, size).orAuto(),
			mirror("gradient_accumulation_steps", "gradient_accumulation_steps", &d.GradientAccumulationSteps,
				size).orAuto(),
			mirror("gradient_clipping", "max_grad_norm", &d.MaxGradNorm, clipNorm).orAuto(),
			block("bf16", bf16Keys()).alias("bfloat16"),
			block("fp16", fp16Keys()),
			block("optimizer", d.deepSpeedOptimizerKeys()),
			block("scheduler", d.deepSpeedSchedulerKeys()),
			block("zero_optimization", d.zeroKeys()),
			block("tensor_parallel", table{
				mirror("autotp_size", "tensor_parallel_size", &d.Sharding.Tensor, integer(1, maxRanks)).orAuto(),
			}),
		},
		group(NoEffect, "it tunes DeepSpeed's engine, and shoal has its own", `
			compile activation_checkpointing aio checkpoint communication_data_type data_types disable_allgather
			gradient_predivide_factor prescale_gradients sparse_gradients zero_allow_untested_optimizer
			zero_force_ds_cpu_optimizer`),
		group(NoEffect, "it tunes DeepSpeed's own logging, and shoal always logs the same fields", `
			steps_per_print wall_clock_breakdown memory_breakdown dump_state`),
		group(Skipped, "shoal does not support this logger or profiler; the metrics go to metrics.jsonl in output_dir", `
			wandb comet csv_monitor flops_profiler comms_logger`),
		group(Skipped, onlyTensorBoard, "tensorboard"),
		group(Unsupported, "Apex AMP or torch.autocast (the bf16 block gives mixed precision)", "amp torch_autocast"),
		group(Unsupported, "DeepSpeed's autotuning or elastic batch sizes", "autotuning elasticity"),
		group(Unsupported, "DeepSpeed's curriculum learning or data sampling", "curriculum_learning data_efficiency"),
		group(Unsupported, "DeepSpeed's model compression or layer dropping", "compression_training progressive_layer_drop"),
		group(Unsupported, "DeepSpeed's hybrid engine for RLHF", "hybrid_engine"),
		group(Unsupported, "pipeline parallelism", "pipeline"),
		group(Unsupported, "sparse attention", "sparse_attention"))
}

func bf16Keys() table {
	return slices.Concat(
		table{Key{Name: "enabled", Type: "bool", read: (*decoder).readBF16,
			Doc: "The same setting as bf16 in the YAML. If that is auto, this value decides."}.orAuto()},
		group(NoEffect,
			"shoal always sums gradients in float32, and checks that they are finite", "immediate_grad_update check_grad_overflow"))
}

func fp16Keys() table {
	return slices.Concat(
		table{Key{Name: "enabled", Type: "bool", read: (*decoder).readFP16,
			Doc: "The same setting as fp16 in the YAML, so true runs in bf16."}.orAuto()},
		group(NoEffect, "shoal runs fp16 as bf16, which needs no loss scaling or casting of inputs", `
			auto_cast loss_scale initial_scale_power loss_scale_window hysteresis consecutive_hysteresis
			min_loss_scale`),
		group(Unsupported, "float16 master weights", "fp16_master_weights_and_grads"))
}

func (d *decoder) deepSpeedOptimizerKeys() table {
	types := choice([]spelling[Optimizer]{{AdamW, "AdamW"}, {AdamW, "Adam FusedAdam"}, {SGD, "SGD"}},
		"Adagrad Lamb Lion Muon MuAdam MuAdamW MuSGD OneBitAdam OneBitLamb ZeroOneAdam")
	params := slices.Concat(
		table{
			mirror("lr", "learning_rate", &d.LearningRate, nonNegative).orAuto(),
			Key{Name: "betas", Type: "list", read: (*decoder).readBetas,
				Doc: "The same settings as adam_beta1 and adam_beta2 in the YAML."}.orAuto(),
			mirror("eps", "adam_epsilon", &d.AdamEpsilon, positiveUpTo(1)).orAuto(),
			mirror("weight_decay", "weight_decay", &d.WeightDecay, nonNegative).orAuto(),
			mirror("momentum", "optim_args.momentum", &d.OptimArgs.Momentum, nonNegative).orAuto(),
			mirror("dampening", "optim_args.dampening", &d.OptimArgs.Dampening, nonNegative).orAuto(),
			mirror("nesterov", "optim_args.nesterov", &d.OptimArgs.Nesterov, boolean).orAuto(),
			honour("adam_w_mode", &d.deepSpeed.decoupledDecay, boolean, "true",
				"Decouple the weight decay, as AdamW does. false is refused unless the weight decay is 0."),
		},
		group(NoEffect, fusedUpdate, "torch_adam fused foreach"),
		group(Unsupported, "AMSGrad, or Adam without bias correction", "amsgrad bias_correction=true"))
	return table{mirror("type", "optimizer", &d.Optimizer, types), block("params", params)}
}

func (d *decoder) deepSpeedSchedulerKeys() table {
	types := choice(
		[]spelling[Scheduler]{{ConstantWithWarmup, "WarmupLR"}, {Linear, "WarmupDecayLR"}, {Cosine, "WarmupCosineLR"}},
		"OneCycle LRRangeTest")
	params := slices.Concat(
		table{
			honour("warmup_type", &d.DeepSpeedWarmup.Curve, oneOf(LogWarmup, LinearWarmup), "",
				"The shape of the warm-up: log (the default) or linear."),
			Key{Name: "warmup_num_steps", Type: "integer", read: (*decoder).readWarmupSteps,
				Doc: "The same setting as warmup_steps in the YAML. If neither file sets a warm-up, it is 1000."}.orAuto(),
			Key{Name: "total_num_steps", Type: "integer", read: (*decoder).readTotalSteps,
				Doc: "The same setting as max_steps in the YAML. " +
					"It is an error if the YAML sets num_epochs but not max_steps."}.orAuto(),
			mirror("warmup_max_lr", "learning_rate", &d.LearningRate, nonNegative).orAuto(),
			honour("warmup_min_lr", &d.deepSpeed.minRate, nonNegative, "0",
				"The learning rate that the warm-up starts from.").orAuto(),
			honour("warmup_min_ratio", &d.DeepSpeedWarmup.Start, ratio, "0",
				"Where the warm-up of WarmupCosineLR starts, as a fraction of the peak learning rate.").orAuto(),
			mirror("cos_min_ratio", "cosine_min_lr_ratio", &d.CosineMinLRRatio, ratio).orAuto(),
		},
		group(Unsupported, "starting a schedule part-way", "last_batch_iteration=-1"))
	return table{mirror("type", "lr_scheduler", &d.LRScheduler, types), block("params", params)}
}

// zeroKeys returns the table for zero_optimization.
func (d *decoder) zeroKeys() table {
	const ownSchedule = "it tunes DeepSpeed's communication and buffers, which shoal's compiler plans by itself"
	return slices.Concat(
		table{
			honour("stage", &d.Sharding.Stage, integer(0, 3), "0",
				"The ZeRO stage. 1 shards the optimizer's state, 2 also shards the gradients, and 3 also shards the weights."),
			block("offload_optimizer", offloadKeys("ratio pipeline_read pipeline_write fast_init")),
			block("offload_param", offloadKeys("buffer_size max_in_cpu")),
		},
		table{{Name: "param_persistence_threshold", Type: "integer", Default: "1e5", read: (*decoder).readPersistence,
			words: []string{"auto"},
			Doc: "At stage 3, every rank keeps a whole copy of a parameter with at most this many elements. " +
				"auto is 10 × the hidden size."},
		}.alsoPrefixed("stage3_"),
		group(NoEffect, ownSchedule, `
			prefetch_bucket_size max_live_parameters max_reuse_distance model_persistence_threshold
			module_granularity_threshold use_all_reduce_for_fetch_params`).alsoPrefixed("stage3_"),
		group(NoEffect, ownSchedule, `
			overlap_comm contiguous_gradients reduce_scatter reduce_bucket_size allgather_partitions
			allgather_bucket_size sub_group_size round_robin_gradients use_multi_rank_bucket_allreduce
			memory_efficient_linear ignore_unused_parameters`),
		group(NoEffect, "the saved model is always unsharded", `
			gather_16bit_weights_on_model_save gather_fp16_weights_on_model_save`).alsoPrefixed("stage3_"),
		group(NoEffect, "it is an older way to ask for offloading, and shoal offloads nothing", `
			cpu_offload cpu_offload_params cpu_offload_use_pin_memory`),
		group(Unsupported, "ZeRO++'s quantized communication", `
			zero_quantized_weights zero_quantized_nontrainable_weights zero_quantized_gradients`),
		group(Unsupported, "hpZ or MiCS (dp_shard_size shards over a part of the ranks)", `
			zero_hpz_partition_size=1 mics_shard_size=-1 mics_hierarchical_params_gather`))
}

// offloadKeys returns the table for an offload block, which also has the given tuning keys.
func offloadKeys(tuning string) table {
	return slices.Concat(
		table{{Name: "device", Type: textType, Default: "none", read: (*decoder).readOffloadDevice,
			Doc: "shoal offloads nothing. With cpu it tells you so at the start, and nvme is refused."}},
		group(NoEffect, "shoal offloads nothing", "pin_memory nvme_path buffer_count "+tuning))
}
