package train

import (
	"context"
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/host"
	"github.com/shoal/shoal/internal/units"
)

// A remedy changes settings in a way that may save memory, and returns the change as a user would write it. It
// returns "" if it has nothing more to offer.
type remedy func(c *config.Config) string

// remedies returns those that keep a run's results first.
func (j *job) remedies() []remedy {
	return []remedy{recompute, splitBatch, useBF16, shortenRows(j.longestRow()), useSGD}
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

// checkFit returns an error if the job needs more memory than the process holds and can still take. The error lists
// the settings that would help, each with the forecast of the job compiled that way.
func (j *job) checkFit(ctx context.Context, need Memory, available host.Memory) error {
	a := adviser{job: j, need: need, limit: available.Bytes + need.Data + need.Process - growthBytes}
	if need.Total() <= a.limit {
		return nil
	}
	advice := a.advise(ctx)
	if err := ctx.Err(); err != nil {
		return err
	}
	return j.config.Errorf("", "the run needs %s of memory, but %s leaves it %s; %s",
		units.Bytes(need.Total()), available.Limit, units.Bytes(a.limit), advice)
}

// An adviser tries remedies on a job that needs more than the limit.
type adviser struct {
	job   *job
	need  Memory
	limit int64
}

func (a adviser) advise(ctx context.Context) string {
	var lines []string
	together, least := *a.job.config, a.need.Total()
	for _, apply := range a.job.remedies() {
		alone, change, bytes, times := *a.job.config, "", a.need.Total(), 0
		for ; bytes > a.limit; times++ {
			next := apply(&alone)
			if next == "" {
				break
			}
			change, bytes = next, a.needWith(ctx, alone)
		}
		if bytes >= a.need.Total()-a.need.Total()/100 {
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
		return a.need.Total()
	}
	return variant.memory(a.need.Process).Total()
}

func (a adviser) line(change string, bytes int64) string {
	verdict := "fits"
	if bytes > a.limit {
		verdict = "still too much"
	}
	return fmt.Sprintf("  %s -> %s (%s)", change, units.Bytes(bytes), verdict)
}
