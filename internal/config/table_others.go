package config

import (
	"slices"
	"strings"
)

// The reasons that several tables share.
const (
	ownKernels         = "it chooses or tunes a PyTorch kernel, and shoal has its own kernels"
	fusedUpdate        = "it chooses one of PyTorch's implementations of the update, and shoal has its own"
	otherConfigJSON    = "reading config.json from anywhere other than base_model"
	noLogger           = "shoal does not support this logger; the metrics go to metrics.jsonl in output_dir"
	onlyTensorBoard    = "shoal ignores this setting; to log to TensorBoard, set use_tensorboard: true in the YAML"
	noCoreWeave        = "shoal publishes no weights to CoreWeave; the results stay in output_dir"
	contextParallelism = "context parallelism"
	noBenchmarks       = "shoal runs no benchmarks; eval_generate: true scores the model's answers for held-out rows"
	noVLLM             = "it configures vLLM, and shoal samples with the model that it trains"
)

// noEffectKeys returns axolotl's keys that cannot change what a run computes here. Each reason completes
// "It has no effect because ...".
func noEffectKeys() table {
	return slices.Concat(
		group(NoEffect, ownKernels, `
			attn_implementation flash_attention sdp_attention xformers_attention flex_attention eager_attention
			sage_attention flash_optimum flex_attn_compile_kwargs flash_attn_cross_entropy flash_attn_rms_norm
			flash_attn_fuse_qkv flash_attn_fuse_mlp flash_attn_d512 fa_varlen_kwargs_in_collator sdpa_varlen
			fused_attn_kernel large_head_attention gemma4_hybrid_attn_impl experts_implementation use_kernels
			liger_rope liger_rms_norm liger_layer_norm liger_swiglu liger_glu_activation liger_cross_entropy
			liger_fused_linear_cross_entropy cut_cross_entropy chunked_cross_entropy chunked_cross_entropy_num_chunks
			tiled_mlp tiled_mlp_num_shards tiled_mlp_use_original_mlp lora_mlp_kernel lora_qkv_kernel lora_o_kernel
			lora_embedding_kernel unsloth_cross_entropy_loss unsloth_lora_mlp unsloth_lora_qkv unsloth_lora_o
			unsloth_rms_norm unsloth_rope llama4_linearized_experts full_determinism liger_rms_norm_gated
			liger_kernel_impl expert_backend moe_grouped_backend moe_dequant_chunk_size moe_bnb_fast use_scattermoe
			use_sonicmoe use_dsv4_kernels use_glm_dsa_kernels dsv4_fp8_lora_kernel dsv4_shared_mlp_lora_kernel
			cut_cross_entropy_accum_c_fp32 cut_cross_entropy_c_grad_chunk_size autotune_cache_path autotune_profiles
			autotune_neighborhood dpo_use_liger_kernel dpo_use_logits_to_keep`),
		group(NoEffect, "shoal decides the precision of each tensor from the bf16 and master_weights keys", `
			fp32_norms fp32_norm_classes embeddings_skip_upcast lora_fp32_gradients peft_autocast_adapter_dtype dsv4_bf16_all`),
		group(NoEffect, "it concerns torch.compile, and shoal has its own compiler", `
			torch_compile torch_compile_backend torch_compile_mode torch_compile_options torch_compile_regional deepcompile`),
		group(NoEffect, "shoal decides which activations to keep and when to free memory, before the run starts", `
			gradient_checkpointing_kwargs selective_checkpointing gc_steps gc_collect_steps torch_empty_cache_steps`),
		group(NoEffect, "shoal offloads nothing to the host's memory", "activation_offloading layer_offloading ple_cpu_offload"),
		group(NoEffect, "shoal tells the type of the model and of the tokenizer from their files", `
			model_type type_of_model cls_model_config tokenizer_type tokenizer_use_fast tokenizer_legacy peft_layers_pattern
			is_falcon_derived_model is_llama_derived_model is_mistral_derived_model is_qwen_derived_model`),
		group(NoEffect, "it tunes how transformers or PEFT loads, merges or saves a model, and shoal does that itself", `
			trust_remote_code low_cpu_mem_usage device_map max_memory gpu_memory_limit experimental_skip_move_to_device
			lora_on_cpu qlora_sharded_model_loading merge_method tokenizer_save_jinja_files`),
		group(NoEffect, "shoal always uses your Hugging Face token if it finds one", "hf_use_auth_token"),
		group(NoEffect, "shoal quantizes weights itself, without bitsandbytes or torchao", "bnb_config_kwargs nf4_backend"),
		group(NoEffect, "a new token's embedding always starts as the mean of the others", "mean_resizing_embeddings"),
		group(NoEffect, "a tied embedding and output head always stay tied under an adapter", "peft_ensure_weight_tying"),
		group(NoEffect, "it tunes Python's data loading, and shoal reads and tokenizes the data itself", `
			streaming streaming_multipack_buffer_size skip_prepare_dataset dataset_processes dataset_num_proc
			dataset_keep_in_memory num_dataset_shards_to_save preprocess_iterable remove_unused_columns
			dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor`),
		group(NoEffect, "shoal never pads a batch", "pad_to_sequence_len pad_to_multiple_of group_by_length batch_flattening "+
			"dpo_padding_free"),
		group(NoEffect, "shoal always scores the reference once, before the first step", "precompute_ref_log_probs"),
		group(NoEffect, "shoal never cuts a prompt; sequence_len limits a prompt and its answer together", "max_prompt_len"),
		group(NoEffect, "shoal has its own packing algorithm, and never lets one row attend to another", `
			sample_packing_bin_size sample_packing_group_size sample_packing_sequentially
			sample_packing_mp_start_method sample_packing_eff_est multipack_real_batches pretrain_multipack_attn
			pretrain_multipack_buffer_size pretraining_sample_concatenation`),
		group(NoEffect, "it configures PyTorch's DDP or FSDP, or accelerate, and shoal uses none of them", `
			ddp ddp_bucket_cap_mb ddp_broadcast_buffers ddp_find_unused_parameters ddp_backend local_rank
			world_size accelerator_config fsdp_final_state_dict_type`),
		group(NoEffect, "it tunes DeepEP, and shoal moves tokens between ranks itself and never drops one", `
			expert_parallel_backend expert_parallel_num_nvl_bytes expert_parallel_num_rdma_bytes expert_parallel_token_capacity
			expert_parallel_fallback_on_unsupported expert_parallel_dispatch_chunks expert_parallel_save_dispatch`),
		group(NoEffect, "shoal only ever trains the text part of a multimodal model", "freeze_mm_modules"),
		group(NoEffect, "axolotl fills it in for its own use", `
			axolotl_config_path is_preprocess total_num_tokens total_supervised_tokens capabilities env_capabilities`),
		group(NoEffect, "`shoal preprocess` shows sample rows without it", "debug"),
		group(NoEffect, "shoal always refuses an unknown key or flag", "strict"),
		group(NoEffect, "shoal always logs the same fields, as they were measured", `
			include_tkps include_tokens_per_second logging_nan_inf_filter`),
		group(NoEffect, noVLLM, "vllm"),
		group(NoEffect, "eval_max_new_tokens limits the answers of an evaluation", "eval_table_max_new_tokens"))
}

// skippedKeys returns axolotl's keys for services that a run can do without. Each reason is the warning.
func skippedKeys() table {
	return slices.Concat(
		group(Skipped, "shoal does not watch for a trigger file; send it SIGUSR1 to save a checkpoint", "dynamic_checkpoint"),
		group(Skipped, "shoal always saves the model as safetensors", "save_safetensors=true"),
		group(Skipped, "shoal does not read this block; run `shoal export` after training to write a GGUF file", "export"),
		group(Skipped, noLogger, `
			use_wandb wandb_project wandb_entity wandb_name wandb_run_id wandb_mode=disabled wandb_watch
			wandb_log_model use_mlflow mlflow_tracking_uri mlflow_experiment_name mlflow_run_name
			hf_mlflow_log_artifacts use_comet comet_api_key comet_workspace comet_project_name
			comet_experiment_key comet_mode comet_online comet_experiment_config use_trackio trackio_project_name
			trackio_run_name trackio_space_id use_otel_metrics otel_metrics_host=localhost otel_metrics_port=8000
			use_swanlab swanlab_project swanlab_experiment_name swanlab_description swanlab_mode=disabled
			swanlab_workspace swanlab_api_key swanlab_log_model swanlab_web_host swanlab_api_host
			swanlab_lark_webhook_url swanlab_lark_secret swanlab_log_completions swanlab_completion_log_interval=100
			swanlab_completion_max_buffer=128`),
		group(Skipped, onlyTensorBoard, "report_to"),
		group(Skipped, "shoal does not run PyTorch's profilers; `shoal train --profile` runs its own", `
			profiler_steps profiler_steps_start sync_profiler_steps sync_profiler_start_step=2`),
		group(Skipped, "shoal uploads nothing to the Hub; the results stay in output_dir", `
			hub_model_id hub_strategy hub_revision hub_private_repo push_dataset_to_hub`),
		group(Skipped, noCoreWeave, "coreweave"),
		group(Skipped, "shoal does not use Ray; use --ranks, mpirun or srun to run several ranks", `
			use_ray ray_run_name ray_num_workers=1 resources_per_worker`),
		group(Skipped, noBenchmarks, `
			do_bench_eval bench_dataset bench_split do_causal_lm_eval eval_causal_lm_metrics
			lm_eval_tasks lm_eval_batch_size lm_eval_model lm_eval_post_train`),
		group(Skipped, "shoal continues no sample rows during training; eval_generate: true answers held-out rows instead", `
			dpo_generate_during_eval eval_table_size generate_samples num_generation_samples=3 generation_do_sample=true
			generation_max_new_tokens=50 generation_temperature=0.7 generation_top_k generation_top_p generation_prompt_ratio=0.5`),
		group(Skipped, "shoal has no Gradio interface; `shoal inference` chats in the terminal", `
			gradio_title gradio_share gradio_server_name gradio_server_port gradio_max_new_tokens gradio_temperature`))
}

// missing returns the keys of a feature that shoal lacks. Those that ask for it are refused, and those that only tune it
// have no effect. The feature completes "This version does not support ...".
func missing(feature, asking string, tuning ...string) table {
	idle := "it only tunes " + feature + ", which this version does not support"
	return append(group(Unsupported, feature, asking), group(NoEffect, idle, strings.Join(tuning, " "))...)
}

// missingMethodKeys returns the keys of the ways to adapt, quantize and train a model that shoal lacks.
func missingMethodKeys() table {
	return slices.Concat(
		missing("DoRA", "peft_use_dora"),
		missing("MoRA", "mora"),
		missing("MixLoRA", "", `mixlora_num_experts mixlora_top_k mixlora_router_aux_loss_coef mixlora_router_init_range
			mixlora_jitter_noise mixlora_expert_lora_r mixlora_expert_lora_alpha mixlora_expert_lora_dropout`),
		missing("LoRA+", "loraplus_lr_ratio", "loraplus_lr_embedding"),
		missing("ReLoRA", "relora relora_steps", "relora_warmup_steps relora_cpu_offload relora_prune_ratio relora_prune_method"),
		missing("LoftQ, PiSSA or other ways to initialize an adapter", "peft peft_init_lora_weights=true"),
		missing("repeating layers under an adapter", "peft_layer_replication"),
		missing("a different LoRA rank or alpha for some layers", "lora_rank_pattern lora_alpha_pattern"),
		missing("PEFT's trainable tokens (a row range in unfrozen_parameters trains the same rows)",
			"peft_trainable_token_indices"),
		missing("merging an adapter through this key (`shoal merge-lora` does it)", "merge_lora"),
		missing("LISA's sampling of layers", "lisa_n_layers", "lisa_step_interval lisa_layers_attribute"),
		missing("Spectrum's choice of layers", "", "spectrum_model_name spectrum_top_fraction"),
		missing("GPTQ", "gptq", "gptq_groupsize gptq_model_v1 gptq_disable_exllama"),
		missing("quantization-aware training", "qat use_onebitllms nvfp4_merge_aware", "nvfp4_merge_aware_start_step"),
		missing("FP8 training", "fp8", "fp8_config fp8_enable_fsdp_float8_all_gather"),
		missing("quantizing a model in any way but load_in_4bit or load_in_8bit", `
			quantization nonexpert_quantization gemma4_fp8_nonexpert gemma4_nf4_nonexpert`),
		missing("LLM Compressor", "llmcompressor"),
		missing("DenseMixer's gradient for the router", "dense_mixer"),
		missing("DeepSeek-V4", "", "dsv4_fp8_nonexpert_mode dsv4_fp4_grouped_mode"),
		table{{Name: "context_parallel", Class: Unsupported, read: (*decoder).readContextParallel, Doc: contextParallelism}},
		missing(contextParallelism, "context_parallel_size=1 sequence_parallel_degree=1", "heads_k_stride ring_attn_func"),
		missing("weighting or reshaping DPO's loss through this key (dpo_loss_type has sft and sigmoid_norm)",
			"dpo_use_weighting dpo_norm_loss dpo_ld_alpha rpo_alpha"),
		missing("NeMo Gym", "nemo_gym_enabled", `nemo_gym_dir nemo_gym_auto_clone nemo_gym_auto_start nemo_gym_config_paths
			nemo_gym_datasets nemo_gym_head_port nemo_gym_max_turns nemo_gym_model_name nemo_gym_multi_turn
			nemo_gym_run_timeout nemo_gym_server_timeout nemo_gym_verify_timeout`),
		missing("distilling from a server (kd_teacher_model runs the teacher here)", "kd_online_server_base_url",
			"kd_temperature_min kd_online_server kd_online_timeout kd_online_topk"),
		missing("energy-based fine-tuning (EBFT)", "ebft"),
		missing("NEFTune's noise on the embeddings", "neftune_noise_alpha noisy_embedding_alpha"),
		missing("the entropy-aware focal loss (EAFT)", "use_eaft", "eaft_alpha eaft_k"),
		missing("weighting each token's loss by its probability (DFT)", "use_dft liger_use_token_scaling"),
		missing("diffusion language models", "diffusion_lm diffusion diffusion_decision"),
		missing("a custom trainer class", "trainer_cls"),
		missing("remote training with Hatchery or Tinker", "hatchery"))
}

// missingOptionKeys returns the keys of the options of the model, the data and the optimizer that shoal lacks.
func missingOptionKeys() table {
	return slices.Concat(
		table{ // These two are refused only for some values.
			{Name: "plugins", Class: Unsupported, read: (*decoder).readPlugins,
				Doc: "plugins, except for the few that have no effect or draw a warning"},
			{Name: "base_model_config", Class: Unsupported, read: (*decoder).readBaseModelConfig, Doc: otherConfigJSON},
		},
		missing("RoPE scaling through this key (it works inside overrides_of_model_config)", "rope_scaling"),
		missing("arguments for transformers' from_pretrained", "model_kwargs overrides_of_model_kwargs"),
		missing("shifted sparse attention", "s2_attention"),
		missing("Scalable-Softmax attention", "scaling_softmax", "scaling_softmax_factor scaling_softmax_bias"),
		missing("PoSE's skipping of positions", "use_pose pose_max_context_len pose_num_chunks pose_split_on_token_ids"),
		missing("training on images or sound", "image_size image_resize_algorithm role_boundaries",
			"processor_type processor_kwargs"),
		missing("renaming or reinitializing tokens that the model has", "added_tokens_overrides fix_untrained_tokens"),
		missing("padding or shrinking the embedding table", "resize_token_embeddings_to_32x shrink_embeddings"),
		missing("a default system message from the config", "default_system_message"),
		missing("a separate length for packing or evaluation", "max_packed_sequence_len eval_sequence_len"),
		missing("balancing the number of trained tokens between batches", "balance_labels", "label_balance_window_optim_steps"),
		missing("training on one shard of the data", "dataset_shard_num=1 dataset_shard_idx"),
		missing("shuffling each data set separately", "shuffle_before_merging_datasets"),
		missing("dropping short rows or an epoch's last batch", "min_sample_len=2 dataloader_drop_last"),
		missing("choosing the batch size automatically", "auto_find_batch_size"),
		missing("skipping the evaluation before the first step", "eval_on_start=true"),
		missing("stopping early or keeping the best model", "early_stopping_patience load_best_model_at_end",
			"metric_for_best_model greater_is_better"),
		missing("a different learning rate for some parameters", "lr_groups embedding_lr embedding_lr_scale=1"),
		missing("extra arguments for the scheduler", "lr_scheduler_kwargs"),
		missing("a quadratic warm-up or a constant end to the cosine schedule", "lr_quadratic_warmup cosine_constant_lr_ratio"),
		missing("one-cycle or restarting schedules", `
			lr_div_factor jagged_restart_steps jagged_restart_warmup_steps jagged_restart_anneal_steps`),
		missing("the GaLore optimizers", "optim_target_modules", `qgalore_rank qgalore_update_proj_gap qgalore_scale
			qgalore_proj_type qgalore_proj_quant qgalore_proj_bits qgalore_proj_group_size qgalore_cos_threshold
			qgalore_gamma_proj qgalore_queue_size`),
		missing("the CAME optimizer", "adam_beta3 adam_epsilon2"),
		missing("the Dion optimizer", "dion_lr dion_momentum dion_rank_fraction=1 dion_rank_multiple_of=1"),
		missing("the AnyPrecision optimizer", "", "torchdistx_path"),
		missing("Grokfast", "", "grokfast_alpha grokfast_lamb"))
}

// readContextParallel accepts the block while its size is 1, since its other keys then do nothing.
func (d *decoder) readContextParallel(key string, n *node) error {
	if size := n.field("size"); n.shape == mapping && (size == nil || size.shape == null || Key{Default: "1"}.switchedOff(size)) {
		d.idle = append(d.idle, key)
		return nil
	}
	return errUnsupported(contextParallelism)
}

// pluginKeys classifies axolotl's plugins by their class names. Any other plugin is refused.
func pluginKeys() table {
	return slices.Concat(
		group(NoEffect, ownKernels, "LigerPlugin CutCrossEntropyPlugin KernelsPlugin FlaSm120ShimPlugin"),
		group(NoEffect, "it does nothing with a context_parallel_size of 1, and any other is refused", "ContextParallelPlugin"),
		group(NoEffect, "expert_parallel_size works without it", "ExpertParallelPlugin"),
		group(NoEffect, "kd_trainer works without it", "KDPlugin"),
		group(Skipped, noCoreWeave, "CoreWeavePlugin"),
		group(Skipped, noLogger, "SwanLabPlugin"),
		group(Skipped, noBenchmarks, "LMEvalPlugin"))
}
