package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// GRPOOptions holds the keys of the block trl, but for beta, which is the [Objective]'s. See also [Config.Rewards].
type GRPOOptions struct {
	Generations     int // the completions of each prompt
	GenerationBatch int // the completions that are sampled at a time, or 0; see [GRPOOptions.StepsPerGeneration]
	Iterations      int
	MaxCompletion   int // in tokens

	Temperature, TopP, MinP, RepetitionPenalty float64
	TopK                                       int // 0 for all tokens

	Loss                 GRPOLoss
	Epsilon, EpsilonHigh float64
	Delta                float64 // the upper bound of an unclipped ratio, or 0
	Scale                RewardScale
	SequenceLevel        bool // importance_sampling_level: sequence
	MaskTruncated        bool
	CorrectKL            bool // use_bias_correction_kl: each token's KL is multiplied by its ratio
	NormalizeEach        bool // multi_objective_aggregation: normalize_then_sum, which is GDPO

	LogCompletions   bool
	PrintCompletions int

	rewards []RewardFunc
}

// A GRPOLoss says what the sum of the tokens' losses is divided by.
type GRPOLoss string

// The values of loss_type.
const (
	DAPOLoss   GRPOLoss = "dapo"    // the tokens of an average step of the generation batch
	BNPOLoss   GRPOLoss = "bnpo"    // the tokens of the step
	PlainLoss  GRPOLoss = "grpo"    // each completion's tokens, and then the completions
	DrGRPOLoss GRPOLoss = "dr_grpo" // the completions times MaxCompletion
)

// A RewardScale says which standard deviation divides an advantage.
type RewardScale string

// The values of scale_rewards.
const (
	ByGroup  RewardScale = "group"
	ByBatch  RewardScale = "batch"
	Unscaled RewardScale = "none"
)

// trlSettings holds values as they were written.
type trlSettings struct {
	beta           float64
	weights        []float64
	tokenizers     []string
	templateKwargs map[string]any
}

func (d *decoder) trlKey() Key {
	k := block("trl", d.trlKeys())
	k.Doc = "The settings of rl: grpo and rl: gdpo, under TRL's names."
	return k
}

// trlKeys returns the table for the block trl.
func (d *decoder) trlKeys() table {
	g := &d.Objective.GRPO
	tokenizer := kind[string]{name: textType, parse: func(n *node) (string, error) {
		if n.shape == null {
			return "", nil
		}
		return path.parse(n)
	}}
	return slices.Concat(table{
		rewardList("reward_funcs", &g.rewards, "The rewards, whose weighted scores are added up."),
		honourList("reward_weights", &d.trl.weights, numberWhere("a number", func(float64) bool { return true }),
			"A weight for each of reward_funcs. The default is 1."),
		honourList("reward_processing_classes", &d.trl.tokenizers, tokenizer,
			"For each of reward_funcs, null or the folder or Hub id of a reward model's tokenizer."),
		honour("log_completions", &g.LogCompletions, boolean, "false", "Write every sample to completions.jsonl in output_dir."),
		honour("num_completions_to_print", &g.PrintCompletions, integer(0, maxSize), "",
			"With log_completions, how many samples to show with each log line."),
		honour("chat_template_kwargs", &d.trl.templateKwargs, jsonObject, "",
			"Variables for the chat template, which are added to those at the top level."),
	}, samplingKeys(g), d.policyLossKeys(), otherTRLKeys())
}

func samplingKeys(g *GRPOOptions) table {
	return table{
		honour("num_generations", &g.Generations, integer(2, maxSize), "8",
			"The number of completions of each prompt. A step's batch counts completions, and must be a multiple of this."),
		honour("generation_batch_size", &g.GenerationBatch, integer(1, maxSize), "",
			"The completions to sample at a time, for one or more steps. The default, and the least, is a step's batch."),
		honour("num_iterations", &g.Iterations, integer(1, maxSize), "1", "How many times each sample is trained on."),
		honour("max_completion_length", &g.MaxCompletion, integer(1, maxSize), "512", "The most tokens in a completion."),
		honour("temperature", &g.Temperature, positiveUpTo(maxSize), "1", "The temperature of sampling, and of the loss."),
		honour("top_p", &g.TopP, positiveUpTo(1), "1", "Sample from the likeliest tokens whose probabilities add up to this."),
		honour("top_k", &g.TopK, integer(-1, maxSize), "0", "Sample from this many of the likeliest tokens. 0 and -1 mean all."),
		honour("min_p", &g.MinP, ratio, "0", "Leave out the tokens that are less likely than this share of the likeliest."),
		honour("repetition_penalty", &g.RepetitionPenalty, positiveUpTo(maxSize), "1",
			"Above 1, it makes the tokens of the prompt and the completion less likely to come again."),
	}
}

func (d *decoder) policyLossKeys() table {
	g := &d.Objective.GRPO
	losses := choice([]spelling[GRPOLoss]{{DAPOLoss, "dapo"}, {PlainLoss, "grpo"}, {DrGRPOLoss, "dr_grpo"}, {BNPOLoss, "bnpo"}},
		"cispo sapo luspo vespo")
	scales := choice([]spelling[RewardScale]{{ByGroup, "group true yes on"}, {ByBatch, "batch"}, {Unscaled, "none false no off"}}, "")
	levels := choice([]spelling[bool]{{false, "token"}, {true, "sequence"}}, "")
	orders := choice([]spelling[bool]{{false, "sum_then_normalize"}, {true, "normalize_then_sum"}}, "")
	return table{
		honour("loss_type", &g.Loss, losses, "dapo", "dapo, grpo, dr_grpo or bnpo."),
		honour("beta", &d.trl.beta, nonNegative, "",
			"The weight of the KL from the model as it started. It is the same as rl_beta. With GRPO the default is 0."),
		honour("use_bias_correction_kl", &g.CorrectKL, boolean, "true", "Multiply each token's KL by its ratio."),
		honour("epsilon", &g.Epsilon, nonNegative, "0.2", "How far below 1 a ratio is clipped."),
		honour("epsilon_high", &g.EpsilonHigh, nonNegative, "", "How far above 1 a ratio is clipped. The default is epsilon."),
		honour("delta", &g.Delta, numberWhere("a number above 1", func(x float64) bool { return x > 1 }), "",
			"An upper bound on every ratio, whatever the sign of its advantage. TRL has this key, but axolotl does not."),
		honour("importance_sampling_level", &g.SequenceLevel, levels, "token",
			"token for a ratio for each token, or sequence for one for each completion, as in GSPO."),
		honour("scale_rewards", &g.Scale, scales, "group",
			"Divide advantages by the standard deviation of the group (or true), of the batch, or by none (or false)."),
		honour("multi_objective_aggregation", &g.NormalizeEach, orders, "sum_then_normalize",
			"With normalize_then_sum, each reward is normalized in its group before they are added. rl: gdpo implies that."),
		honour("mask_truncated_completions", &g.MaskTruncated, boolean, "false",
			"Leave out of the loss each completion that max_completion_length has cut off."),
	}
}

// otherTRLKeys returns the keys of the block trl that are not honoured.
func otherTRLKeys() table {
	return slices.Concat(
		group(NoEffect, noVLLM, `use_vllm vllm_mode vllm_server_host vllm_server_port vllm_server_timeout
			vllm_enable_sleep_mode vllm_sync_interval vllm_lora_sync`),
		group(NoEffect, "it corrects for vLLM's other probabilities, and shoal samples with the model that it trains", `
			vllm_importance_sampling_correction vllm_importance_sampling_mode vllm_importance_sampling_cap
			vllm_importance_sampling_clip_min vllm_importance_sampling_clip_max`),
		group(NoEffect, "it tunes axolotl's asynchronous trainer, and shoal samples, scores and trains in turn", `
			use_data_producer async_prefetch prefetch_depth streaming_partial_batch streaming_min_groups reward_num_workers
			skip_zero_advantage_batches`),
		group(NoEffect, ownKernels, "use_liger_loss"),
		group(NoEffect, "shoal trains only on text", "log_multimodal"),
		group(Skipped, "shoal samples without constraints; a reward of type regex teaches the form instead",
			"vllm_guided_decoding_regex"),
		missing("a reference that follows the model", "sync_ref_model", "ref_model_mixup_alpha ref_model_sync_steps"),
		missing("a bonus for entropy", "entropy_coef use_adaptive_entropy",
			"entropy_target entropy_coef_delta entropy_coef_min entropy_coef_max"),
		missing("masking the completions that have drifted from the policy", "off_policy_mask_threshold"),
		missing("replaying or sampling again the groups of earlier steps", "replay_buffer_size reroll_start_fraction=1",
			"replay_recompute_logps reroll_max_groups"),
		missing("sampling by a Python function", "rollout_func"),
		missing("more arguments for sampling (trl has temperature, top_p, top_k, min_p and repetition_penalty)", "generation_kwargs"))
}

// validateTRL folds the block trl into the objective. As in axolotl, its beta serves every method of rl.
func (d *decoder) validateTRL() {
	o := &d.Objective
	if !d.IsSet("trl") {
		d.decodeEntries("trl", d.trlKeys(), nil) // for the defaults
	}
	switch {
	case d.IsSet("trl.beta") && d.IsSet("rl_beta") && d.trl.beta != o.Beta:
		d.fail("trl.beta", d.errConflict(d.trl.beta, "rl_beta", o.Beta))
	case d.IsSet("trl.beta") && slices.Contains(rlMethods, o.Method):
		o.Beta, d.places["rl_beta"] = d.trl.beta, d.places["trl.beta"]
	case o.Method == GRPO && !d.IsSet("rl_beta"):
		o.Beta = 0
	}
	if o.Method == GRPO {
		d.validateGRPO()
		d.validateRewards()
	} else {
		o.GRPO = GRPOOptions{}
		for _, k := range d.trlKeys() {
			if k.Class == Honoured && (k.Name != "beta" || !slices.Contains(rlMethods, o.Method)) {
				d.idleWithin("trl", k.Name)
			}
		}
	}
	d.Answering.MaxTokens = cmp.Or(d.Answering.MaxTokens, o.GRPO.MaxCompletion)
}

func (d *decoder) validateGRPO() {
	const aggregation, generationBatch = "trl.multi_objective_aggregation", "trl.generation_batch_size"
	g := &d.Objective.GRPO
	g.TopK = max(0, g.TopK)
	if !d.IsSet("trl.epsilon_high") {
		g.EpsilonHigh = g.Epsilon
	}
	if d.switches.gdpo && d.IsSet(aggregation) && !g.NormalizeEach && !d.problems.concern(aggregation) {
		d.fail(aggregation, fmt.Errorf("%s means normalize_then_sum; remove this key, or set rl: grpo", d.cite("rl")))
	}
	g.NormalizeEach = g.NormalizeEach || d.switches.gdpo
	if g.GenerationBatch%g.Generations != 0 && !d.problems.concern("trl.num_generations") {
		d.fail(generationBatch, fmt.Errorf("%d is not a multiple of num_generations (%d); change one of the two",
			g.GenerationBatch, g.Generations))
	}
	if !g.LogCompletions {
		d.idleIfSet("trl.num_completions_to_print")
		g.PrintCompletions = 0
	}
	if len(d.trl.templateKwargs) > 0 {
		merged := map[string]any{}
		maps.Copy(merged, d.chat.Kwargs)
		maps.Copy(merged, d.trl.templateKwargs)
		d.chat.Kwargs = merged
	}
	if d.IsSet(pretrainingKey) {
		d.fail(pretrainingKey, errors.New("GRPO reads prompts, and not a corpus; list them under datasets"))
	}
	d.idleIfSet("sample_packing", "eval_sample_packing")
	d.SamplePacking, d.EvalSamplePacking = false, false
}

// validateRewards hands each reward its weight and its tokenizer.
func (d *decoder) validateRewards() {
	const weights, tokenizers = "trl.reward_weights", "trl.reward_processing_classes"
	funcs := d.Objective.GRPO.rewards
	matches := func(key string, count int) bool {
		if count > 0 && count != len(funcs) {
			d.fail(key, fmt.Errorf("it lists %d, but reward_funcs lists %d; give one for each", count, len(funcs)))
		}
		return count == len(funcs)
	}
	if matches(weights, len(d.trl.weights)) {
		for i, weight := range d.trl.weights {
			funcs[i].Weight = weight
		}
	}
	if matches(tokenizers, len(d.trl.tokenizers)) {
		for i, tokenizer := range d.trl.tokenizers {
			if funcs[i].Kind == ModelReward {
				funcs[i].Tokenizer = tokenizer
			} else if tokenizer != "" {
				d.idleIfSet(indexed(tokenizers, i))
			}
		}
	}
}

// StepsPerGeneration returns how many steps of so many completions are sampled at a time.
func (g GRPOOptions) StepsPerGeneration(stepBatch int) int {
	return max(1, g.GenerationBatch/stepBatch)
}

// Reuses reports whether some step trains on what earlier weights have sampled. The config must have its layout.
func (g GRPOOptions) Reuses() bool { return g.Iterations > 1 || g.GenerationBatch > 0 }

// checkGroups returns an error unless each step of the layout takes whole groups of completions.
func (c *Config) checkGroups(l Layout) error {
	g, perPass := c.Objective.GRPO, l.MicroBatchSize*l.DataRanks()
	switch batch := perPass * l.Accumulation; {
	case !c.Objective.Samples():
	case batch%g.Generations != 0:
		enough := l.Accumulation
		for perPass*enough%g.Generations != 0 {
			enough++
		}
		return c.Errorf("trl.num_generations", "a step has %d completions (micro_batch_size %d × gradient_accumulation_steps %d × "+
			"%d data ranks), which is not a multiple of the %d for each prompt; set gradient_accumulation_steps: %d, or change "+
			"this key", batch, l.MicroBatchSize, l.Accumulation, l.DataRanks(), g.Generations, enough)
	case g.GenerationBatch > batch && g.GenerationBatch%batch != 0:
		return c.Errorf("trl.generation_batch_size", "%d is not a multiple of the %d completions of a step; change it, or remove it",
			g.GenerationBatch, batch)
	}
	return nil
}
