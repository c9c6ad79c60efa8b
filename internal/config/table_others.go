package config

import "slices"

// The warnings that several tables share.
const (
	noLogger        = "shoal has no such logger; the metrics go to metrics.jsonl in output_dir"
	onlyTensorBoard = "shoal has one such logger, which use_tensorboard: true in the YAML switches on"
	noBenchmarks    = "evaluation reports the loss only, with no benchmarks or samples"
)

// noEffectKeys returns axolotl's keys that cannot change what a run computes here. Each reason completes
// "It has no effect because ...".
func noEffectKeys() table {
	return slices.Concat(
		group(NoEffect, "shoal has its own kernels", `
			attn_implementation flash_attention sdp_attention xformers_attention flex_attention eager_attention
			sage_attention flash_optimum flex_attn_compile_kwargs flash_attn_cross_entropy flash_attn_rms_norm
			flash_attn_fuse_qkv flash_attn_fuse_mlp flash_attn_d512 fa_varlen_kwargs_in_collator sdpa_varlen
			fused_attn_kernel large_head_attention gemma4_hybrid_attn_impl experts_implementation use_kernels
			liger_rope liger_rms_norm liger_layer_norm liger_swiglu liger_glu_activation liger_cross_entropy
			liger_fused_linear_cross_entropy cut_cross_entropy chunked_cross_entropy
			chunked_cross_entropy_num_chunks tiled_mlp tiled_mlp_num_shards tiled_mlp_use_original_mlp
			lora_mlp_kernel lora_qkv_kernel lora_o_kernel lora_embedding_kernel unsloth_cross_entropy_loss
			unsloth_lora_mlp unsloth_lora_qkv unsloth_lora_o unsloth_rms_norm unsloth_rope
			llama4_linearized_experts fp32_norms fp32_norm_classes embeddings_skip_upcast full_determinism
			liger_rms_norm_gated liger_kernel_impl expert_backend moe_grouped_backend moe_dequant_chunk_size
			moe_bnb_fast use_scattermoe use_sonicmoe use_dsv4_kernels use_glm_dsa_kernels dsv4_fp8_lora_kernel
			dsv4_shared_mlp_lora_kernel dsv4_bf16_all`),
		group(NoEffect, "shoal has its own compiler and memory plan", `
			torch_compile torch_compile_backend torch_compile_mode torch_compile_options torch_compile_regional
			deepcompile gradient_checkpointing_kwargs selective_checkpointing activation_offloading
			layer_offloading ple_cpu_offload gc_steps gc_collect_steps torch_empty_cache_steps`),
		group(NoEffect, "the model's own files say how to load it", `
			model_type type_of_model cls_model_config tokenizer_type tokenizer_use_fast tokenizer_legacy
			tokenizer_save_jinja_files processor_type processor_kwargs trust_remote_code hf_use_auth_token
			low_cpu_mem_usage device_map max_memory gpu_memory_limit torchdistx_path
			experimental_skip_move_to_device is_falcon_derived_model is_llama_derived_model
			is_mistral_derived_model is_qwen_derived_model`),
		group(NoEffect, "shoal reads and tokenizes data itself", `
			streaming streaming_multipack_buffer_size skip_prepare_dataset dataset_processes dataset_num_proc
			dataset_keep_in_memory num_dataset_shards_to_save preprocess_iterable remove_unused_columns
			dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor`),
		group(NoEffect, "batches have no padding", `
			pad_to_sequence_len pad_to_multiple_of group_by_length batch_flattening`),
		group(NoEffect, "shoal packs rows in its own way, and always keeps documents apart", `
			sample_packing_bin_size sample_packing_group_size sample_packing_sequentially
			sample_packing_mp_start_method sample_packing_eff_est multipack_real_batches pretrain_multipack_attn
			pretrain_multipack_buffer_size pretraining_sample_concatenation`),
		group(NoEffect, "it tunes PyTorch's distributed wrappers", `
			ddp ddp_bucket_cap_mb ddp_broadcast_buffers ddp_find_unused_parameters ddp_backend local_rank
			world_size accelerator_config fsdp_final_state_dict_type`),
		group(NoEffect, "axolotl fills it in for its own use", `
			axolotl_config_path is_preprocess total_num_tokens total_supervised_tokens capabilities
			env_capabilities`),
		group(NoEffect, "unknown keys are always refused, and the logs always hold the same fields", `
			strict debug include_tkps include_tokens_per_second logging_nan_inf_filter`),
		group(NoEffect, "it only tunes a feature that another key switches on", `
			lora_on_cpu lora_fp32_gradients loraplus_lr_embedding peft_layers_pattern peft_ensure_weight_tying
			peft_autocast_adapter_dtype merge_method qlora_sharded_model_loading bnb_config_kwargs nf4_backend
			gptq_groupsize gptq_model_v1 relora_warmup_steps relora_cpu_offload relora_prune_ratio
			relora_prune_method lisa_step_interval lisa_layers_attribute
			mean_resizing_embeddings metric_for_best_model greater_is_better heads_k_stride ring_attn_func
			max_prompt_len fp8_config fp8_enable_fsdp_float8_all_gather eval_max_new_tokens
			eval_table_max_new_tokens gptq_disable_exllama scaling_softmax_factor scaling_softmax_bias eaft_alpha
			eaft_k qgalore_rank qgalore_update_proj_gap qgalore_scale qgalore_proj_type qgalore_proj_quant
			qgalore_proj_bits qgalore_proj_group_size qgalore_cos_threshold qgalore_gamma_proj qgalore_queue_size`),
		group(NoEffect, "it only tunes a plugin that shoal lacks", `
			expert_parallel_backend expert_parallel_num_nvl_bytes expert_parallel_num_rdma_bytes
			expert_parallel_token_capacity expert_parallel_fallback_on_unsupported grokfast_alpha grokfast_lamb
			kd_alpha kd_beta kd_ce_alpha kd_temperature kd_temperature_min kd_normalize_topk kd_online_server
			kd_online_server_base_url kd_online_timeout kd_online_topk nemo_gym_dir nemo_gym_auto_clone
			nemo_gym_auto_start nemo_gym_config_paths nemo_gym_datasets nemo_gym_head_port nemo_gym_max_turns
			nemo_gym_model_name nemo_gym_multi_turn nemo_gym_run_timeout nemo_gym_server_timeout
			nemo_gym_verify_timeout nvfp4_merge_aware_start_step spectrum_model_name spectrum_top_fraction`))
}

// skippedKeys returns axolotl's keys for services that a run can do without. Each reason is the warning.
func skippedKeys() table {
	return slices.Concat(
		group(Skipped, "shoal watches for no trigger file; SIGUSR1 asks for a checkpoint", "dynamic_checkpoint"),
		group(Skipped, "the model is saved as safetensors and in no other format", "save_safetensors=true export"),
		group(Skipped, noLogger, `
			use_wandb wandb_project wandb_entity wandb_name wandb_run_id wandb_mode=disabled wandb_watch
			wandb_log_model use_mlflow mlflow_tracking_uri mlflow_experiment_name mlflow_run_name
			hf_mlflow_log_artifacts use_comet comet_api_key comet_workspace comet_project_name
			comet_experiment_key comet_mode comet_online comet_experiment_config use_trackio trackio_project_name
			trackio_run_name trackio_space_id use_otel_metrics otel_metrics_host=localhost otel_metrics_port=8000
			profiler_steps profiler_steps_start sync_profiler_steps sync_profiler_start_step=2
			use_swanlab swanlab_project swanlab_experiment_name swanlab_description swanlab_mode=disabled
			swanlab_workspace swanlab_api_key swanlab_log_model swanlab_web_host swanlab_api_host
			swanlab_lark_webhook_url swanlab_lark_secret swanlab_log_completions swanlab_completion_log_interval=100
			swanlab_completion_max_buffer=128`),
		group(Skipped, onlyTensorBoard, "report_to"),
		group(Skipped, "shoal uploads nothing; the model stays in output_dir", `
			hub_model_id hub_strategy hub_revision hub_private_repo push_dataset_to_hub`),
		group(Skipped, "shoal does not use Ray; the run stays on this machine", `
			use_ray ray_run_name ray_num_workers=1 resources_per_worker`),
		group(Skipped, noBenchmarks, `
			do_bench_eval bench_dataset bench_split do_causal_lm_eval eval_causal_lm_metrics eval_table_size
			lm_eval_tasks lm_eval_batch_size lm_eval_model lm_eval_post_train
			generate_samples num_generation_samples=3 generation_do_sample=true
			generation_max_new_tokens=50 generation_temperature=0.7 generation_top_k generation_top_p
			generation_prompt_ratio=0.5`),
		group(Skipped, "shoal has no Gradio interface", `
			gradio_title gradio_share gradio_server_name gradio_server_port gradio_max_new_tokens
			gradio_temperature`))
}

// unsupportedKeys returns the keys of training features that shoal lacks. Each reason completes
// "This version does not support ...".
func unsupportedKeys() table {
	return slices.Concat(
		group(Unsupported, "DoRA", "peft_use_dora"),
		group(Unsupported, "variants of LoRA other than rsLoRA", `
			peft peft_layer_replication peft_init_lora_weights=true lora_target_parameters lora_rank_pattern
			lora_alpha_pattern loraplus_lr_ratio relora relora_steps mora`),
		group(Unsupported, "PEFT's trainable tokens, for which unfrozen_parameters has row ranges",
			"peft_trainable_token_indices"),
		group(Unsupported, "merging other than by `shoal merge-lora`", "merge_lora"),
		group(Unsupported, "quantisation other than load_in_4bit and load_in_8bit", `
			gptq qat quantization quantize_moe_experts model_quantization_config model_quantization_config_kwargs
			use_onebitllms fp8 llmcompressor nonexpert_quantization nvfp4_merge_aware dsv4_fp8_nonexpert_mode
			dsv4_fp4_grouped_mode gemma4_fp8_nonexpert gemma4_nf4_nonexpert`),
		group(Unsupported, "mixtures of experts", "expert_parallel_size=1 dense_mixer"),
		group(Unsupported, "freezing other than by unfrozen_parameters", "freeze_mm_modules lisa_n_layers"),
		group(Unsupported, "splitting a row across ranks", "context_parallel_size=1 sequence_parallel_degree=1"),
		group(Unsupported, "stopping early or keeping the best model", `
			early_stopping_patience load_best_model_at_end`),
		group(Unsupported, "other ways to pack rows", "max_packed_sequence_len balance_labels"),
		group(Unsupported, "a system message that is in neither the rows nor the template", "default_system_message"),
		group(Unsupported, "changing the vocabulary other than by adding tokens", `
			added_tokens_overrides resize_token_embeddings_to_32x shrink_embeddings fix_untrained_tokens
			tokenizer_use_mistral_common`),
		group(Unsupported, "evaluating at another length, or not before the first step", `
			eval_sequence_len eval_on_start=true`),
		group(Unsupported, "other ways to select and order rows", `
			dataset_shard_num=1 dataset_shard_idx shuffle_before_merging_datasets
			min_sample_len=2 dataloader_drop_last auto_find_batch_size`),
		group(Unsupported, "preference, reward and reinforcement training", `
			rl trl vllm ebft rl_beta reward_model process_reward_model num_labels center_rewards_coefficient
			dpo_beta dpo_loss_type dpo_loss_weights dpo_label_smoothing dpo_use_weighting dpo_padding_free
			dpo_use_liger_kernel precompute_ref_log_probs orpo_alpha rpo_alpha cpo_alpha simpo_gamma
			kto_desirable_weight kto_undesirable_weight dpo_use_logits_to_keep dpo_generate_during_eval
			dpo_norm_loss nemo_gym_enabled`),
		group(Unsupported, "other objectives and trainers", `
			neftune_noise_alpha noisy_embedding_alpha use_eaft use_dft diffusion_lm kd_trainer trainer_cls
			diffusion hatchery liger_use_token_scaling`),
		group(Unsupported, "changing attention or positions outside overrides_of_model_config", `
			rope_scaling s2_attention scaling_softmax use_pose pose_max_context_len pose_num_chunks
			pose_split_on_token_ids model_kwargs overrides_of_model_kwargs`),
		group(Unsupported, "images", "image_size image_resize_algorithm role_boundaries"),
		group(Unsupported, "a learning rate for each group of parameters", `
			lr_groups embedding_lr embedding_lr_scale=1`),
		group(Unsupported, "the settings of other schedules", `
			lr_scheduler_kwargs lr_quadratic_warmup cosine_constant_lr_ratio lr_div_factor jagged_restart_steps
			jagged_restart_warmup_steps jagged_restart_anneal_steps`),
		group(Unsupported, "the settings of other optimizers", `
			optim_target_modules adam_beta3 adam_epsilon2 dion_lr dion_momentum dion_rank_fraction=1
			dion_rank_multiple_of=1`))
}

// pluginKeys classifies axolotl's plugins by their class names. Any other plugin is refused.
func pluginKeys() table {
	return slices.Concat(
		group(NoEffect, "shoal has its own kernels", "LigerPlugin CutCrossEntropyPlugin KernelsPlugin"),
		group(Skipped, noLogger, "SwanLabPlugin"),
		group(Skipped, noBenchmarks, "LMEvalPlugin"))
}
