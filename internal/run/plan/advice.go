package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/config"
)

// An adviser finds the settings that would bring a run closer to a limit, each with the memory of the run compiled that way.
type adviser struct {
	limit
	plan    *Plan
	process Footprint

	lines    []string
	together config.Config // with all the settings so far
	least    int64         // that any one of them needs
}

// advise lists the settings that would help. Training and sampling use the same memory in turn, so if both are too large, the
// saving in one shows only when the other is left out.
func (p *Plan) advise(ctx context.Context, process Footprint, l limit) string {
	m := p.Memory(process)
	a := adviser{limit: l, plan: p, process: process, together: *p.Config, least: l.need(m)}
	phase := Memory.whileTraining
	if l.need(m.whileTraining()) <= l.bytes {
		phase = Memory.whileSampling
	}
	a.try(ctx, sampleFewer(p.Sampling.Sequences), Memory.whileSampling) // first, since it keeps the results
	for _, apply := range p.remedies() {
		a.try(ctx, apply, phase)
	}
	if p.Samples() {
		a.try(ctx, p.splitLayers, Memory.whileSampling)
		a.try(ctx, shortenAnswers(p.Config), Memory.whileSampling)
	}
	if len(a.lines) == 0 {
		return "no setting would help, so use a smaller model or a larger machine"
	}
	if len(a.lines) > 1 && a.least > l.bytes {
		a.lines = append(a.lines, l.verdict("all of these together", l.need(a.memoryWith(ctx, a.together))))
	}
	return "these settings would help:\n" + strings.Join(a.lines, "\n")
}

// try applies a remedy until a phase of the run fits, and lists it if that saves memory.
func (a *adviser) try(ctx context.Context, apply remedy, phase func(Memory) Memory) {
	alone, m, change, times := *a.plan.Config, a.plan.Memory(a.process), "", 0
	before := a.need(phase(m))
	for ; a.need(phase(m)) > a.bytes; times++ {
		next := apply(&alone)
		if next == "" {
			break
		}
		change, m = next, a.memoryWith(ctx, alone)
	}
	if a.need(phase(m)) >= before-before/100 {
		return // a saving below a hundredth is within the forecast's error
	}
	a.lines = append(a.lines, a.verdict(change, a.need(m)))
	a.least = min(a.least, a.need(m))
	for range times {
		apply(&a.together)
	}
}

func (a *adviser) memoryWith(ctx context.Context, c config.Config) Memory {
	variant, err := a.plan.with(ctx, &c)
	if err != nil {
		variant = a.plan // settings that cannot run, such as a sequence_len that leaves no row, save nothing
	}
	return variant.Memory(a.process)
}

func (l limit) verdict(change string, bytes int64) string {
	verdict := "fits"
	if bytes > l.bytes {
		verdict = "still too much"
	}
	return fmt.Sprintf("  %s -> %s (%s)", change, units.Bytes(bytes), verdict)
}

// A remedy changes settings in a way that may save memory, and returns the change as a user would write it. It
// returns "" if it has nothing more to offer.
type remedy func(c *config.Config) string

// remedies returns those that keep a run's results first.
func (p *Plan) remedies() []remedy {
	halving := []remedy{useBF16, use8BitAdamW, dropMasters}
	if !p.Device.BFloat16 {
		halving = []remedy{use8BitAdamW}
	}
	sharding := []remedy{shardAll(p.Layout, p.Layout.Expert)}
	if most := p.mostExpertRanks(); most > p.Layout.Expert {
		sharding = append(sharding, shardAll(p.Layout, most))
	}
	return slices.Concat(sharding, []remedy{recompute, splitBatch}, halving, []remedy{quantizeTeacher},
		[]remedy{useAdapter(len(p.Model.Params.Mixtures()) > 0), shortenRows(p.Data.Longest(), p.Config.IsSet("sequence_len")), useSGD})
}

// mostExpertRanks returns the most of the plan's data ranks that can divide the experts.
func (p *Plan) mostExpertRanks() int {
	for _, ranks := range slices.Backward(divisors(p.Layout.DataRanks())[1:]) {
		if p.canSplit(config.Spread{Expert: ranks, Tensor: p.Layout.Tensor}) {
			return ranks
		}
	}
	return 1
}

// shardAll splits weights, gradients and optimizer state between all the data ranks, of which some divide the experts.
func shardAll(l config.Layout, expertRanks int) remedy {
	full := config.Sharding{
		Replicate: 1, Shard: l.DataRanks() / expertRanks, Expert: expertRanks, Tensor: l.Tensor,
		Stage: config.WeightStage, ReshardAfterForward: true,
	}
	return func(c *config.Config) string {
		if l.DataRanks() == 1 || c.Sharding == full {
			return ""
		}
		c.Sharding = full
		how := "fsdp: full_shard"
		if c.IsSet("deepspeed") {
			how = "zero_optimization.stage: 3"
		}
		if expertRanks != l.Expert {
			how += fmt.Sprint(", expert_parallel_size: ", expertRanks)
		}
		return fmt.Sprintf("%s, dp_shard_size: %d, dp_replicate_size: 1", how, full.Shard)
	}
}

func recompute(c *config.Config) string {
	if c.GradientCheckpointing {
		return ""
	}
	c.GradientCheckpointing = true
	return "gradient_checkpointing: true"
}

// splitBatch takes the next smaller micro-batch that leaves the rows of a step as they are.
func splitBatch(c *config.Config) string {
	if c.MicroBatchSize == 1 {
		return ""
	}
	size := c.MicroBatchSize / 2
	for c.BatchSize%size != 0 {
		size--
	}
	c.MicroBatchSize, c.GradientAccumulationSteps = size, c.BatchSize/size
	if !c.IsSet("eval_batch_size") {
		c.EvalBatchSize = size
	}
	return fmt.Sprintf("micro_batch_size: %d, gradient_accumulation_steps: %d", size, c.GradientAccumulationSteps)
}

func useBF16(c *config.Config) string {
	if c.BF16 {
		return ""
	}
	c.BF16 = true
	return "bf16: true"
}

func use8BitAdamW(c *config.Config) string {
	if c.Optimizer != config.AdamW {
		return ""
	}
	c.Optimizer = config.AdamW8Bit
	return "optimizer: adamw_8bit"
}

func dropMasters(c *config.Config) string {
	if !c.MasterWeights {
		return ""
	}
	change := "master_weights: false"
	if !c.BF16 {
		change += ", bf16: true"
	}
	c.MasterWeights, c.BF16 = false, true
	return change
}

// useAdapter goes from training the whole model to LoRA, and from there to QLoRA. An adapter on top of
// unfrozen_parameters would only train more.
func useAdapter(hasExperts bool) remedy {
	return func(c *config.Config) string {
		if c.Adapter == "" {
			if len(c.UnfrozenParameters) > 0 {
				return ""
			}
			c.Adapter = config.LoRA
			return "adapter: lora"
		}
		var changes []string
		if !c.LoadIn4Bit {
			changes = append(changes, "adapter: qlora", "load_in_4bit: true")
		}
		if c.LoadIn8Bit {
			changes = append(changes, "load_in_8bit: false")
		}
		if hasExperts && !c.QuantizeExperts {
			changes = append(changes, "quantize_moe_experts: true")
		}
		c.Adapter, c.LoadIn4Bit, c.LoadIn8Bit, c.QuantizeExperts = config.QLoRA, true, false, hasExperts
		return strings.Join(changes, ", ")
	}
}

// shortenRows halves the longest row, and only once, since data is lost. If no sequence_len is set, a few rows may be far
// longer than a machine can train, so it goes on in larger strides down to the usual length.
func shortenRows(longest int, set bool) remedy {
	return func(c *config.Config) string {
		limit := longest / 2
		if c.IsSet("sequence_len") && c.SequenceLen <= limit {
			if set || c.SequenceLen <= config.UsualSequenceLen {
				return ""
			}
			limit = max(c.SequenceLen/4, config.UsualSequenceLen)
		}
		if limit < 2 {
			return ""
		}
		*c = *c.Truncating(limit)
		return fmt.Sprintf("sequence_len: %d, excess_length_strategy: truncate", limit)
	}
}

func useSGD(c *config.Config) string {
	if c.Optimizer == config.SGD {
		return ""
	}
	c.Optimizer = config.SGD
	return "optimizer: sgd"
}
