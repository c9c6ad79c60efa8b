package config

import "slices"

// keys returns the table of top-level keys, bound to the fields that d fills.
func (d *decoder) keys() table {
	return slices.Concat(
		d.modelKeys(), d.partialKeys(), d.loraKeys(), d.dataKeys(), d.batchKeys(), d.optimizerKeys(),
		d.scheduleKeys(), d.savingKeys(), d.engineKeys(), d.shardingKeys(), d.partlyAcceptedKeys(),
		noEffectKeys(), skippedKeys(), unsupportedKeys())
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

func (d *decoder) dataKeys() table {
	return table{
		{Name: "datasets", Type: "list", required: true, read: (*decoder).readDatasets,
			Doc: "The data to train on, an entry for each file."},
		honour("val_set_size", &d.ValSetSize, countOrFraction(), "0",
			"Rows held out for evaluation: a count, or below 1 a fraction of the data."),
		honour("train_on_inputs", &d.TrainOnInputs, boolean(), "false",
			"Let prompts bear loss too, not only answers."),
		honour("sequence_len", &d.SequenceLen, integer(2, maxSize), "512",
			"The most tokens in a row."),
		honour("excess_length_strategy", &d.ExcessLengthStrategy, oneOf(Drop, Truncate, Raise), "drop",
			"What to do with a row longer than sequence_len: drop, truncate or raise."),
		honour("shuffle_merged_datasets", &d.ShuffleMergedDatasets, boolean(), "true",
			"Shuffle the rows of all data sets together before holding any out."),
		honour("curriculum_sampling", &d.CurriculumSampling, boolean(), "false",
			"Take rows in order instead of shuffling them every epoch."),
		honour("seed", &d.Seed, integer(0, maxExact), "42",
			"Seeds shuffling, dropout and random weights."),
	}
}

// datasetKeys returns the table for one entry of datasets.
func datasetKeys(ds *Dataset) table {
	types := choice(
		[]spelling[DatasetType]{{Alpaca, "alpaca"}, {Completion, "completion"}, {Pretokenized, "none"}},
		"chat_template input_output pretrain sharegpt alpaca_chat gpteacher oasst")
	formats := choice([]spelling[string]{{"json", "json jsonl"}}, "csv tsv parquet arrow text")
	return slices.Concat(
		table{
			honour("path", &ds.Path, path(), "", "A local JSON or JSONL file.").require(),
			honour("ds_type", &ds.DSType, formats, "", "The file's format: json, which covers JSONL."),
			honour("type", &ds.Type, types, "none",
				"alpaca (instruction, input, output), completion (plain text) or none (input_ids, labels)."),
			honour("field", &ds.Field, text(), "text", "The column that a completion data set trains on."),
		},
		group(NoEffect, "shoal reads data files itself", "trust_remote_code preprocess_shards"),
		group(NoEffect, "it only tunes chat data", `
			chat_template chat_template_jinja conversation drop_system_message field_human field_messages
			field_model field_thinking field_tools message_field_content message_field_role message_field_training
			message_field_training_detail message_property_mappings roles roles_to_train split_thinking
			template_thinking_key train_on_eos train_on_eot`),
		group(Unsupported, "Hub data sets and their splits", "name split=train data_files revision"),
		group(Unsupported, "sampling part of a data set", "shards=1 shards_idx skip weight=1"),
		group(Unsupported, "custom row formats", "input_format input_transform text_column=text"),
		group(Unsupported, "distillation", "logprobs_field temperature"))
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
		lion_32bit paged_lion_8bit paged_lion_32bit galore_adamw schedule_free_adamw came_pytorch muon dion`)
	return table{
		honour("optimizer", &d.Optimizer, optimizers, "adamw_torch_fused",
			"sgd, or any name of AdamW in full precision (adamw_torch, ...) or in 8 bits (adamw_bnb_8bit, ...)."),
		honour("learning_rate", &d.LearningRate, nonNegative(), "", "The peak learning rate.").require(),
		honour("weight_decay", &d.WeightDecay, nonNegative(), "0", "Weight decay; biases and norms are exempt."),
		honour("adam_beta1", &d.AdamBeta1, belowOne(), "0.9", "The decay of AdamW's first moment."),
		honour("adam_beta2", &d.AdamBeta2, belowOne(), "0.999", "The decay of AdamW's second moment."),
		honour("adam_epsilon", &d.AdamEpsilon, positiveUpTo(1), "1e-8", "The term added to AdamW's denominator."),
		{Name: "optim_args", Type: "map", read: (*decoder).readOptimArgs,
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
	strategies := choice([]spelling[EvalStrategy]{
		{EvalBySteps, "steps"}, {EvalByEpoch, "epoch"}, {EvalNever, "no false off"},
	}, "")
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
		honour("eval_steps", &d.EvalSteps, countOrFraction(), "",
			"Steps between evaluations: a count, or below 1 a fraction of the run.").excluding("evals_per_epoch"),
		honour("evals_per_epoch", &d.EvalsPerEpoch, integer(0, maxSize), "",
			"Evaluations in each epoch.").excluding("eval_steps"),
		honour("eval_strategy", &d.EvalStrategy, strategies, "",
			"When to evaluate: steps, epoch or no.").alias("evaluation_strategy"),
	}
}

func (d *decoder) engineKeys() table {
	return table{
		honour("bf16", &d.precision.bf16, booleanOr("auto"), "auto",
			"Mixed precision: true, false or auto, which is true unless float32 is."),
		honour("bfloat16", &d.precision.bfloat16, boolean(), "false", "When true, the same as bf16: true."),
		honour("fp16", &d.precision.fp16, boolean(), "false", "Runs as bf16, which needs no loss scaling."),
		honour("float16", &d.precision.float16, boolean(), "false", "The same as fp16."),
		honour("float32", &d.precision.float32, boolean(), "false", "When true, the same as bf16: false."),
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
			Doc: "plugins, but for those that only add speed, which have no effect"},
		{Name: "base_model_config", Class: Unsupported, read: (*decoder).readBaseModelConfig,
			Doc: "taking config.json from anywhere but base_model"},
	}
}
