package config

import (
	"cmp"
	"math"

	"github.com/shoal/shoal/internal/base/arith"
)

func cadences(lacking string) kind[Cadence] {
	return choice([]spelling[Cadence]{{BySteps, "steps"}, {ByEpoch, "epoch"}, {Never, "no false off"}}, lacking)
}

// defaultSaveSteps is transformers' interval for save_strategy: steps.
const defaultSaveSteps = 500

// Steps holds a run's length and intervals, all in optimizer steps.
type Steps struct {
	PerEpoch int // an epoch's short last batch counts as a step
	Total    int
	Warmup   int
	Logging  int // between log lines
	Eval     int // between evaluations; 0 means that the run never evaluates
	Save     int // between checkpoints; 0 means that none is scheduled
}

// Steps resolves the settings against the number of training rows and of data-parallel ranks, both positive. With
// sample_packing, a full micro-batch counts as micro_batch_size rows.
func (c *Config) Steps(rows, dataRanks int) Steps {
	globalBatch := cmp.Or(c.GlobalBatchSize, c.BatchSize*dataRanks)
	s := Steps{PerEpoch: arith.CeilDiv(rows, globalBatch), Total: c.MaxSteps}
	if s.Total == 0 {
		s.Total = stepsIn(c.NumEpochs, s.PerEpoch)
	}
	s.Warmup = c.warmup(s.Total)
	s.Logging = c.loggingInterval(s.Total)
	s.Save = c.interval(s, c.SaveStrategy, c.SaveSteps, c.SavesPerEpoch, defaultSaveSteps)
	if c.evaluates() {
		s.Eval = c.interval(s, c.EvalStrategy, c.EvalSteps, c.EvalsPerEpoch, s.Logging)
	}
	return s
}

// stepsIn returns the fewest steps that complete the epochs. It divides to check the product, which may come out a
// hair too large: 1.1 × 50 is more than 55 in floating point.
func stepsIn(epochs float64, perEpoch int) int {
	steps := int(math.Ceil(epochs * float64(perEpoch)))
	if float64(steps-1)/float64(perEpoch) >= epochs {
		return steps - 1
	}
	return steps
}

// warmup rounds a fraction of the run as axolotl does. The run is always the one that is trained, whereas axolotl
// measures num_epochs even if max_steps goes on past them.
func (c *Config) warmup(total int) int {
	if c.WarmupSteps > 0 || c.IsSet("warmup_steps") {
		return stepsOf(c.WarmupSteps, total)
	}
	steps := min(int(0.03*float64(total)), 100)
	if c.WarmupRatio > 0 || c.IsSet("warmup_ratio") {
		steps = int(c.WarmupRatio * float64(total))
	}
	if steps == 1 {
		return 2 // one step of warm-up would only be a step at rate 0
	}
	return steps
}

func (c *Config) loggingInterval(total int) int {
	if c.LoggingSteps > 0 {
		return stepsOf(c.LoggingSteps, total)
	}
	return min(max(int(0.005*float64(total)), 1), 10)
}

// interval returns the steps between evaluations, or between checkpoints, given the three keys that say so. It is
// usualSteps if the cadence is by steps and neither of the other keys is set.
func (c *Config) interval(s Steps, cadence Cadence, steps float64, perEpoch, usualSteps int) int {
	switch times := float64(perEpoch) * c.NumEpochs; {
	case cadence == Never:
		return 0
	case steps > 0:
		return stepsOf(steps, s.Total)
	case perEpoch > 0 && c.MaxSteps == 0:
		return arith.CeilDiv(s.PerEpoch, perEpoch)
	case times > 1: // As in axolotl, max_steps stands for num_epochs epochs here, however many it makes.
		return stepsOf(1/times, s.Total)
	case cadence == BySteps && perEpoch == 0:
		return usualSteps
	}
	return s.PerEpoch
}

// stepsOf reads a value below 1 as a fraction of total, and any other as a count.
func stepsOf(value float64, total int) int {
	if value < 1 {
		return int(math.Ceil(value * float64(total)))
	}
	return int(value)
}
