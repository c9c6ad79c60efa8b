package config

import "slices"

// deepSpeedKeys returns the table for the top level of a DeepSpeed config.
func (d *decoder) deepSpeedKeys() table {
	size := integer(1, maxSize)
	return slices.Concat(
		table{
			honour("train_batch_size", &d.GlobalBatchSize, size, "",
				"Rows in one optimizer step, over all data ranks.").orAuto(),
			mirror("train_micro_batch_size_per_gpu", "micro_batch_size", &d.MicroBatchSize, size).orAuto(),
			mirror("gradient_accumulation_steps", "gradient_accumulation_steps", &d.GradientAccumulationSteps,
				size).orAuto(),
			mirror("gradient_clipping", "max_grad_norm", &d.MaxGradNorm, clipNorm()).orAuto(),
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
		group(NoEffect, "the logs always hold the same fields", `
			steps_per_print wall_clock_breakdown memory_breakdown dump_state`),
		group(Skipped, "shoal has no such monitor; the metrics go to metrics.jsonl in output_dir", `
			wandb comet csv_monitor flops_profiler comms_logger`),
		group(Skipped, onlyTensorBoard, "tensorboard"),
		group(Unsupported, "mixed precision other than the bf16 and fp16 blocks", "amp torch_autocast"),
		group(Unsupported, "DeepSpeed's other ways to train", `
			autotuning compression_training curriculum_learning data_efficiency elasticity hybrid_engine pipeline
			progressive_layer_drop sparse_attention`))
}

func bf16Keys() table {
	return slices.Concat(
		table{Key{Name: "enabled", Type: "bool", read: (*decoder).readBF16,
			Doc: "Mirrors bf16, and settles bf16: auto."}.orAuto()},
		group(NoEffect, "gradients always add up in float32", "immediate_grad_update check_grad_overflow"))
}

func fp16Keys() table {
	return slices.Concat(
		table{Key{Name: "enabled", Type: "bool", read: (*decoder).readFP16,
			Doc: "Mirrors fp16, so it runs as bf16."}.orAuto()},
		group(NoEffect, "bf16 needs no loss scaling", `
			auto_cast loss_scale initial_scale_power loss_scale_window hysteresis consecutive_hysteresis
			min_loss_scale`),
		group(Unsupported, "float16 master weights", "fp16_master_weights_and_grads"))
}

func (d *decoder) deepSpeedOptimizerKeys() table {
	types := choice([]spelling[Optimizer]{{AdamW, "AdamW"}, {AdamW, "Adam FusedAdam"}, {SGD, "SGD"}},
		"Adagrad Lamb Lion Muon MuAdam MuAdamW MuSGD OneBitAdam OneBitLamb ZeroOneAdam")
	params := slices.Concat(
		table{
			mirror("lr", "learning_rate", &d.LearningRate, nonNegative()).orAuto(),
			Key{Name: "betas", Type: "list", read: (*decoder).readBetas,
				Doc: "Mirrors adam_beta1 and adam_beta2."}.orAuto(),
			mirror("eps", "adam_epsilon", &d.AdamEpsilon, positiveUpTo(1)).orAuto(),
			mirror("weight_decay", "weight_decay", &d.WeightDecay, nonNegative()).orAuto(),
			mirror("momentum", "optim_args.momentum", &d.OptimArgs.Momentum, nonNegative()).orAuto(),
			mirror("dampening", "optim_args.dampening", &d.OptimArgs.Dampening, nonNegative()).orAuto(),
			mirror("nesterov", "optim_args.nesterov", &d.OptimArgs.Nesterov, boolean()).orAuto(),
			honour("adam_w_mode", &d.deepSpeed.decoupledDecay, boolean(), "true",
				"Decoupled weight decay; false is refused unless the decay is 0."),
		},
		group(NoEffect, "the update is always one fused pass", "torch_adam fused foreach"),
		group(Unsupported, "other forms of Adam", "amsgrad bias_correction=true"))
	return table{mirror("type", "optimizer", &d.Optimizer, types), block("params", params)}
}

func (d *decoder) deepSpeedSchedulerKeys() table {
	types := choice(
		[]spelling[Scheduler]{{ConstantWithWarmup, "WarmupLR"}, {Linear, "WarmupDecayLR"}, {Cosine, "WarmupCosineLR"}},
		"OneCycle LRRangeTest")
	s := &d.deepSpeed.scheduler
	params := slices.Concat(
		table{
			honour("warmup_type", &s.curve, oneOf(LogWarmup, LinearWarmup), "", "log, which is the default, or linear."),
			Key{Name: "warmup_num_steps", Type: "integer", read: (*decoder).readWarmupSteps,
				Doc: "Mirrors warmup_steps; 1000 if it is missing and the YAML sets no warm-up."}.orAuto(),
			Key{Name: "total_num_steps", Type: "integer", read: (*decoder).readTotalSteps,
				Doc: "Mirrors max_steps; it conflicts with num_epochs unless max_steps is set."}.orAuto(),
			mirror("warmup_max_lr", "learning_rate", &d.LearningRate, nonNegative()).orAuto(),
			honour("warmup_min_lr", &s.minRate, nonNegative(), "0", "The rate that the warm-up starts from.").orAuto(),
			honour("warmup_min_ratio", &d.DeepSpeedWarmup.Start, ratio(), "0",
				"The same for WarmupCosineLR, as a fraction of the peak.").orAuto(),
			mirror("cos_min_ratio", "cosine_min_lr_ratio", &d.CosineMinLRRatio, ratio()).orAuto(),
		},
		group(Unsupported, "starting a schedule part-way", "last_batch_iteration=-1"))
	return table{mirror("type", "lr_scheduler", &d.LRScheduler, types), block("params", params)}
}

// zeroKeys returns the table for zero_optimization.
func (d *decoder) zeroKeys() table {
	return slices.Concat(
		table{
			honour("stage", &d.Sharding.Stage, integer(0, 3), "0",
				"What is sharded: 1 optimizer state, 2 gradients too, 3 weights too."),
			block("offload_optimizer", offloadKeys("ratio pipeline_read pipeline_write fast_init")),
			block("offload_param", offloadKeys("buffer_size max_in_cpu")),
		},
		table{{Name: "param_persistence_threshold", Type: "integer", Default: "1e5", read: (*decoder).readPersistence,
			words: []string{"auto"},
			Doc:   "At stage 3, parameters of at most this many elements stay gathered; auto is 10 × the hidden size."},
		}.alsoPrefixed("stage3_"),
		group(NoEffect, "the compiler buckets, prefetches and overlaps collectives", `
			prefetch_bucket_size max_live_parameters max_reuse_distance model_persistence_threshold
			module_granularity_threshold use_all_reduce_for_fetch_params`).alsoPrefixed("stage3_"),
		group(NoEffect, "the compiler buckets, prefetches and overlaps collectives", `
			overlap_comm contiguous_gradients reduce_scatter reduce_bucket_size allgather_partitions
			allgather_bucket_size sub_group_size round_robin_gradients use_multi_rank_bucket_allreduce
			memory_efficient_linear ignore_unused_parameters`),
		group(NoEffect, "the saved model is always whole", `
			gather_16bit_weights_on_model_save gather_fp16_weights_on_model_save`).alsoPrefixed("stage3_"),
		group(NoEffect, "it is an old spelling of offloading to the CPU", `
			cpu_offload cpu_offload_params cpu_offload_use_pin_memory`),
		group(Unsupported, "quantised collectives", `
			zero_quantized_weights zero_quantized_nontrainable_weights zero_quantized_gradients`),
		group(Unsupported, "shard groups other than those of dp_shard_size", `
			zero_hpz_partition_size=1 mics_shard_size=-1 mics_hierarchical_params_gather`))
}

// offloadKeys returns the table for an offload block, which also has the given tuning keys.
func offloadKeys(tuning string) table {
	return slices.Concat(
		table{{Name: "device", Type: textType, Default: "none", read: (*decoder).readOffloadDevice,
			Doc: "cpu has no effect, and says so; nvme is refused."}},
		group(NoEffect, "nothing is offloaded", "pin_memory nvme_path buffer_count "+tuning))
}
