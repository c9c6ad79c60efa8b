package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/config"
)

// ErrDoesNotFit is matched by the error of work that was refused because it needs more memory than the machine has,
// or than Options.MaxMemory allows.
var ErrDoesNotFit = errors.New("does not fit in memory")

// A memoryRefusal has its own words for ErrDoesNotFit.
type memoryRefusal struct{ error }

func (memoryRefusal) Is(target error) bool { return target == ErrDoesNotFit }

// A remedy changes settings in a way that may save memory, and returns the change as a user would write it. It
// returns "" if it has nothing more to offer.
type remedy func(c *config.Config) string

// remedies returns those that keep a run's results first.
func (j *job) remedies() []remedy {
	halving := []remedy{useBF16, use8BitAdamW, dropMasters}
	if !j.device.hasBFloat16 {
		halving = []remedy{use8BitAdamW}
	}
	return slices.Concat([]remedy{shardAll(j.sharding.Layout), recompute, splitBatch}, halving,
		[]remedy{useAdapter, shortenRows(j.longestRow()), useSGD})
}

// shardAll splits weights, gradients and optimizer state between all the data ranks.
func shardAll(l config.Layout) remedy {
	full := config.Sharding{
		Replicate: 1, Shard: l.DataRanks(), Tensor: l.Tensor, Stage: weightStage, ReshardAfterForward: true,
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
func useAdapter(c *config.Config) string {
	switch {
	case c.LoadIn4Bit || c.Adapter == "" && len(c.UnfrozenParameters) > 0:
		return ""
	case c.Adapter == "":
		c.Adapter = config.LoRA
		return "adapter: lora"
	}
	change := "adapter: qlora, load_in_4bit: true"
	if c.LoadIn8Bit {
		change += ", load_in_8bit: false"
	}
	c.Adapter, c.LoadIn4Bit, c.LoadIn8Bit = config.QLoRA, true, false
	return change
}

// shortenRows halves the longest row, and only once, since data is lost.
func shortenRows(longest int) remedy {
	return func(c *config.Config) string {
		limit := longest / 2
		if limit < 2 || c.SequenceLen <= limit {
			return ""
		}
		c.SequenceLen, c.ExcessLengthStrategy = limit, config.Truncate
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

// checkHost returns an error if the ranks on this host cannot fit in its memory, as far as the system tells.
// Ranks on devices with memory of their own must fit in that instead.
func (j *job) checkHost(ctx context.Context, need Memory) error {
	if j.device.memory > 0 {
		return adviser{job: j, onGPU: true, need: need.onGPU(), limit: j.device.memory}.check(ctx, deviceLimit)
	}
	available, known := host.AvailableMemory()
	if !known {
		return nil
	}
	return j.checkFit(ctx, need, available)
}

// checkCap returns an error if the ranks in this process need more than Options.MaxMemory.
func (j *job) checkCap(ctx context.Context, need Memory) error {
	if j.options.MaxMemory == 0 {
		return nil
	}
	a := adviser{job: j, processes: 1, limit: j.options.MaxMemory}
	need.Process = 0
	a.need = a.total(need)
	return a.check(ctx, capLimit)
}

const capLimit, deviceLimit host.Limit = "MaxMemory", "the GPUs' memory"

// checkFit returns an error if the ranks under a limit need more memory than they hold and can still take.
func (j *job) checkFit(ctx context.Context, need Memory, available host.Memory) error {
	a := adviser{job: j, process: need.Process, processes: j.site.processes.LocalSize()}
	if available.Limit == host.AddressSpaceLimit {
		a.processes = 1 // each has its own
	}
	a.need, a.limit = a.total(need), available.Bytes+int64(a.processes)*(need.Data+need.Process-growthBytes)
	return a.check(ctx, available.Limit)
}

// check returns an error if the need is above the limit. The error lists the settings that would help, each with the
// forecast of the job compiled that way.
func (a adviser) check(ctx context.Context, limit host.Limit) error {
	if a.need <= a.limit {
		return nil
	}
	j, advice := a.job, a.advise(ctx)
	if err := ctx.Err(); err != nil {
		return err
	}
	scope := ""
	if a.onGPU {
		scope = " on each GPU"
		advice += "\n" + cmp.Or(j.device.Crowding(), "sharding over more GPUs, or larger ones, would help too: "+
			"`shoal plan --target CARD --ranks N` lists the layouts that fit")
	} else if j.site.size() > 1 {
		scope = fmt.Sprintf(" for %d of its %d ranks", a.processes*j.site.ranks, j.site.size())
		advice += "\nsharding over more hosts leaves each less to hold: " +
			"`shoal plan --ranks N --memory SIZE` lists the layouts that fit"
	}
	return memoryRefusal{j.config.Errorf("", "the run needs %s of memory%s, but %s leaves it %s; %s",
		units.Bytes(a.need), scope, limit, units.Bytes(a.limit), advice)}
}

// An adviser tries remedies on a job that needs more than the limit.
type adviser struct {
	job         *job
	onGPU       bool  // the limit is each GPU's
	processes   int   // that share the limit
	process     int64 // as in Memory
	need, limit int64
}

func (a adviser) total(m Memory) int64 {
	if a.onGPU {
		return m.onGPU()
	}
	return int64(a.processes) * m.ofProcess(a.job.site.ranks)
}

func (a adviser) advise(ctx context.Context) string {
	var lines []string
	together, least := *a.job.config, a.need
	for _, apply := range a.job.remedies() {
		alone, change, bytes, times := *a.job.config, "", a.need, 0
		for ; bytes > a.limit; times++ {
			next := apply(&alone)
			if next == "" {
				break
			}
			change, bytes = next, a.needWith(ctx, alone)
		}
		if bytes >= a.need-a.need/100 {
			continue // a saving below a hundredth is within the forecast's error
		}
		lines, least = append(lines, a.line(change, bytes)), min(least, bytes)
		for range times {
			apply(&together)
		}
	}
	if len(lines) == 0 {
		return "no setting would help, so use a smaller model or a larger machine"
	}
	if len(lines) > 1 && least > a.limit {
		lines = append(lines, a.line("all of these together", a.needWith(ctx, together)))
	}
	return "these settings would help:\n" + strings.Join(lines, "\n")
}

// needWith returns the memory that the job would need with other settings. Settings that cannot run, such as a
// sequence_len that leaves no row, save nothing.
func (a adviser) needWith(ctx context.Context, c config.Config) int64 {
	variant, err := a.job.with(ctx, &c)
	if err != nil {
		return a.need
	}
	return a.total(variant.memory(a.process))
}

func (a adviser) line(change string, bytes int64) string {
	verdict := "fits"
	if bytes > a.limit {
		verdict = "still too much"
	}
	return fmt.Sprintf("  %s -> %s (%s)", change, units.Bytes(bytes), verdict)
}
