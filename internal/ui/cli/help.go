package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The flags that matter to each part of a verb's work, spelt as keys.
const (
	modelFlags = `base_model revision_of_model tokenizer_config overrides_of_model_config tokens special_tokens seed
		datasets pretraining_dataset chat_template chat_template_jinja `
	tunedFlags     = "output_dir reinit_weights adapter lora_model_dir "
	promptFlags    = "chat_template_kwargs eot_tokens "
	precisionFlags = "bf16 bfloat16 fp16 float16 float32 "
	forwardFlags   = precisionFlags + "threads unfrozen_parameters load_in_4bit load_in_8bit device " +
		"quantize_moe_experts model_quantization_config gpu_memory_fraction tf32 compile "
	answerFlags = "eval_generate_rows eval_max_new_tokens eval_reward_funcs reward_timeout sampling_batch_size "
	// The size of a run says how much of a pretraining_dataset is read.
	dataFlags = promptFlags + `threads test_datasets val_set_size train_on_inputs sequence_len excess_length_strategy
		dataset_exact_deduplication dataset_prepared_path shuffle_merged_datasets curriculum_sampling
		max_steps micro_batch_size gradient_accumulation_steps batch_size sample_packing `
)

// relevantFlags lists the shared flags that can change what each verb does. For train, all of them can.
var relevantFlags = map[string]string{
	"preprocess": modelFlags + dataFlags + "ranks tensor_parallel_size deepspeed",
	"evaluate":   modelFlags + tunedFlags + forwardFlags + dataFlags + answerFlags + "eval_batch_size eval_sample_packing",
	"inference":  modelFlags + tunedFlags + forwardFlags + promptFlags + "sequence_len",
	serveVerb:    modelFlags + tunedFlags + forwardFlags + promptFlags + "sequence_len",
	"merge-lora": modelFlags + tunedFlags + precisionFlags,
	"export":     modelFlags + tunedFlags + promptFlags,
	"plan": modelFlags + forwardFlags + dataFlags + `adapter lora_model_dir lora_r lora_alpha lora_dropout peft_use_rslora
		lora_target_modules lora_target_parameters lora_target_linear peft_layers_to_transform lora_modules_to_save
		num_epochs curriculum_sampling
		eval_batch_size eval_sample_packing eval_strategy eval_generate eval_generate_rows eval_max_new_tokens
		optimizer weight_decay adam_beta1 adam_beta2 adam_epsilon optim_args
		max_grad_norm master_weights gradient_checkpointing reproducible
		ranks deepspeed fsdp fsdp_config dp_shard_size dp_replicate_size expert_parallel_size tensor_parallel_size`,
}

// isRelevant reports whether a verb's help and completions offer a shared flag. The verb accepts the others too.
func isRelevant(verb *cobra.Command, flag string) bool {
	return verb.Name() == trainVerb || slices.Contains(strings.Fields(relevantFlags[verb.Name()]), flag)
}

// printUsage lists a verb's own flags, and then those of the config's keys under their subjects.
func printUsage(cmd *cobra.Command) error {
	var headings []string
	groups := map[string]*pflag.FlagSet{}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		heading := "Flags"
		if o, isKey := flag.Value.(override); isKey && !flag.Hidden {
			heading = o.key.Subject
		}
		if groups[heading] == nil {
			headings, groups[heading] = append(headings, heading), new(pflag.FlagSet)
		}
		groups[heading].AddFlag(flag)
	})
	text := fmt.Sprintf("Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
	for _, heading := range headings {
		text += "\n" + heading + ":\n" + groups[heading].FlagUsagesWrapped(110)
	}
	cmd.Print(text)
	return nil
}
