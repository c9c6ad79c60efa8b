// Package rollout makes the rows of a run that learns from its own answers. It samples a round of completions, has them
// judged, and deals them out to the steps that train on that round.
package rollout

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/task"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/reward"
)

// A Feed says which prompts each step trains on, and how large its rows can be. It never changes, so ranks share it.
type Feed struct {
	config.GRPOOptions
	Format *infer.Format

	prompts dataset.Rows
	// In schedule, a step is a round, and a micro-batch is the prompts of one update.
	schedule *dataset.Schedule
	steps    int
	volume   func() feed.Volume

	seed                      uint64
	microBatchSize, dataRanks int
	promptsPerStep            int
	stepsPerPass              int  // over a full round
	longestPrompt, context    int  // in tokens
	skipsIdle                 bool // a group whose advantages are all 0 adds nothing to the loss
}

// New returns the feed of a loss's prompts, and the length and intervals of the run that they make.
func New(c *config.Config, l loss.Loss, d feed.Data, dataRanks int) (*Feed, config.Steps, error) {
	o, prompts, batch := c.Objective.GRPO, d.Train, c.BatchSize*dataRanks
	f := &Feed{
		GRPOOptions: o, prompts: prompts, seed: uint64(c.Seed), microBatchSize: c.MicroBatchSize, dataRanks: dataRanks,
		promptsPerStep: batch / o.Generations, stepsPerPass: o.StepsPerGeneration(batch), longestPrompt: prompts.Counts().Longest,
		skipsIdle: c.Objective.Own == nil && c.Objective.Beta == 0 && l.Model.Balance == 0,
	}
	f.context = min(f.longestPrompt+o.MaxCompletion, cmp.Or(l.Model.MaxPositions, dataset.MaxSequenceLen))
	if f.context <= f.longestPrompt {
		return nil, config.Steps{}, c.Errorf("sequence_len", "a prompt has %d tokens, which leaves no position of the model's for "+
			"a completion; lower this key", f.longestPrompt)
	}
	var err error
	f.Format, err = infer.NewFormat(c, l.Model, d.Parts)
	if err != nil {
		return nil, config.Steps{}, err
	}
	f.schedule, err = dataset.NewSchedule(prompts, dataset.Batching{
		MicroBatchSize: f.promptsPerStep, MicroBatches: f.stepsPerPass, Shuffle: !c.CurriculumSampling, Seed: int64(c.Seed),
	})
	if err != nil {
		return nil, config.Steps{}, err
	}
	steps := c.Steps(f.stepsPerEpoch()*batch, dataRanks)
	f.steps, f.volume = steps.Total, sync.OnceValue(f.addUp)
	return f, steps, nil
}

// Remark says where the steps are smaller than the config asks for.
func (f *Feed) Remark(at site.Site) {
	if n := f.prompts.Len(); n < f.promptsPerStep {
		at.Notice(fmt.Sprintf("a step has room for %d prompts, but the data has only %d, so each step has %d "+
			"completions", f.promptsPerStep, n, n*f.Generations))
	}
	if room := f.context - f.longestPrompt; room < f.MaxCompletion {
		at.Notice(fmt.Sprintf("the model has %d positions, so the longest prompt's completions end after %d "+
			"tokens, before max_completion_length", f.context, room))
	}
}

// Identity returns the settings that must stay the same for a run to be resumed.
func (f *Feed) Identity() checkpoint.Identity {
	return checkpoint.Identity{
		"num_generations": fmt.Sprint(f.Generations), "num_iterations": fmt.Sprint(f.Iterations),
		"generation_batch_size": fmt.Sprint(f.roundSize()), "max_completion_length": fmt.Sprint(f.MaxCompletion),
		"temperature": fmt.Sprint(f.Temperature), "loss_type": string(f.Loss), "scale_rewards": string(f.Scale),
		"mask_truncated_completions": fmt.Sprint(f.MaskTruncated), "normalize_then_sum": fmt.Sprint(f.NormalizeEach),
	}
}

// Rows yields each prompt as a reward sees it, with no completion.
func (f *Feed) Rows(yield func(reward.Sample) bool) {
	for i := range f.prompts.Len() {
		if q, _ := f.prompts.Query(i); !yield(task.Sample(q, f.Format.Tokenizer, nil)) {
			return
		}
	}
}

// roundSize returns the completions in a full round.
func (f *Feed) roundSize() int { return f.stepsPerPass * f.promptsPerStep * f.Generations }

func (f *Feed) stepsPerEpoch() int { return f.schedule.MicroBatchesPerEpoch() * f.Iterations }

// roundOf returns the round that step n trains on, and the first step that does so. An epoch's last round may be short.
func (f *Feed) roundOf(n int) (round, first int) {
	epoch, step, stepsPerRound := n/f.stepsPerEpoch(), n%f.stepsPerEpoch(), f.stepsPerPass*f.Iterations
	return epoch*f.schedule.StepsPerEpoch() + step/stepsPerRound, n - step%stepsPerRound
}

// rowsOf returns the index of each prompt in a round.
func (f *Feed) rowsOf(round int) (rows []int) {
	for j := range f.schedule.MicroBatches(round) {
		rows = append(rows, f.schedule.RowsOf(round, j)...)
	}
	return rows
}

// Limits returns what a rank needs to sample its share of a round.
func (f *Feed) Limits() infer.Limits {
	round := min(f.roundSize(), f.prompts.Len()*f.Generations)
	return infer.Limits{Context: f.context, Sequences: arith.CeilDiv(round, f.dataRanks)}
}

// Bounds implements feed.Feed.
func (f *Feed) Bounds() dataset.Counts {
	rows := f.microBatchSize
	labels := rows * min(f.MaxCompletion, f.context-1)
	return dataset.Counts{
		Rows: rows, Labels: labels, Longest: f.context, Whole: rows * f.context,
		Tokens: min(f.mostGroups()*f.longestPrompt+labels, rows*f.context),
	}
}

// mostGroups returns how many prompts the completions in a micro-batch can have.
func (f *Feed) mostGroups() int {
	rows := f.microBatchSize
	switch {
	case f.MaskTruncated: // a group may have only one left
		return min(rows, f.promptsPerStep)
	case rows%f.Generations == 0 || f.Generations%rows == 0:
		return arith.CeilDiv(rows, f.Generations)
	}
	return arith.CeilDiv(rows-1, f.Generations) + 1
}

// MismatchedBounds implements feed.Feed. No step has such rows.
func (f *Feed) MismatchedBounds() dataset.Counts { return dataset.Counts{} }

// EpochAfter implements feed.Feed.
func (f *Feed) EpochAfter(step int) float64 { return float64(step+1) / float64(f.stepsPerEpoch()) }

// RowsIn implements feed.Feed. A row is a completion.
func (f *Feed) RowsIn(microBatches int) int { return microBatches * f.microBatchSize }

// Bytes implements feed.Feed. It allows for a round as it is held, and for the messages that share it.
func (f *Feed) Bytes() int64 {
	const tokenBytes = 64
	return int64(f.roundSize()) * int64(f.context) * tokenBytes
}

// Volume implements feed.Feed. It takes each prompt to be of the mean length, and each completion of the longest.
func (f *Feed) Volume() feed.Volume { return f.volume() }

func (f *Feed) addUp() feed.Volume {
	epochs, rest := f.steps/f.stepsPerEpoch(), f.steps%f.stepsPerEpoch()
	perEpoch := int64(f.prompts.Len()) * int64(f.Iterations)
	groups := int64(epochs)*perEpoch + min(int64(rest)*int64(f.promptsPerStep), perEpoch)
	prompt := f.prompts.Counts().Tokens / f.prompts.Len()
	rows := groups * int64(f.Generations)
	labels := rows * int64(min(f.MaxCompletion, f.context-prompt))
	return feed.Volume{Rows: rows, Labels: labels, Tokens: groups*int64(prompt) + labels, Whole: rows*int64(prompt) + labels}
}
