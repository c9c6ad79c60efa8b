package rollout

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/run/judge"
)

const (
	// stdFloor is added to each standard deviation that divides, and flatStd is the most that counts as 0. Both are TRL's.
	stdFloor, flatStd = 1e-4, 1e-8
)

// A verdict is what the rewards make of a round. It has a number for each completion, which is NaN where none applies.
type verdict struct {
	judge.Scores
	rewards    []float64 // the weighted sums
	advantages []float64 // never NaN
	flat       float64   // the share of the completions whose standard deviation is 0
}

// weigh compares the completions of a round, which lie group by group.
func weigh(o config.GRPOOptions, scores judge.Scores, weights []float64) verdict {
	v := verdict{Scores: scores, rewards: weightedSum(scores.ByReward, weights)}
	v.advantages = centred(v.rewards, o.Generations)
	stds := stdsIn(v.rewards, o.Generations)
	switch {
	case o.NormalizeEach:
		// TRL also subtracts the mean of all these sums. That is 0, since it is for each group.
		v.advantages = weightedSum(normalized(scores.ByReward, o.Generations), weights)
		stds = stdsIn(v.advantages, len(v.rewards))
	case o.Scale == config.ByBatch:
		stds = stdsIn(v.rewards, len(v.rewards))
	}
	if o.NormalizeEach || o.Scale != config.Unscaled {
		v.advantages = scaled(v.advantages, stds)
	}
	flat := 0
	for i, std := range stds {
		if !arith.IsFinite(v.advantages[i]) {
			v.advantages[i] = 0
		}
		if std <= flatStd {
			flat++
		}
	}
	v.flat = float64(flat) / float64(len(stds))
	return v
}

// normalized centres and scales each reward in each group. A group's only score becomes 0.
func normalized(columns [][]float64, groupSize int) (result [][]float64) {
	for _, column := range columns {
		stds := stdsIn(column, groupSize)
		for i, std := range stds {
			if math.IsNaN(std) {
				stds[i] = 0
			}
		}
		result = append(result, scaled(centred(column, groupSize), stds))
	}
	return result
}

// weightedSum leaves out the terms that are NaN. It is NaN where all are.
func weightedSum(columns [][]float64, weights []float64) []float64 {
	sums := slices.Repeat([]float64{math.NaN()}, len(columns[0]))
	for k, column := range columns {
		for i, x := range column {
			if term := float64(weights[k] * x); math.IsNaN(sums[i]) {
				sums[i] = term
			} else if !math.IsNaN(term) {
				sums[i] += term
			}
		}
	}
	return sums
}

// centred subtracts from each value the mean of its group.
func centred(values []float64, groupSize int) (result []float64) {
	for group := range slices.Chunk(values, groupSize) {
		mean, _ := moments(group)
		for _, x := range group {
			result = append(result, x-mean)
		}
	}
	return result
}

// stdsIn returns, for each value, the standard deviation of its group.
func stdsIn(values []float64, groupSize int) (stds []float64) {
	for group := range slices.Chunk(values, groupSize) {
		_, std := moments(group)
		stds = append(stds, slices.Repeat([]float64{std}, len(group))...)
	}
	return stds
}

func scaled(values, stds []float64) (result []float64) {
	for i, x := range values {
		result = append(result, x/(stds[i]+stdFloor))
	}
	return result
}

// moments returns the mean and the sample standard deviation of the values that are not NaN, or NaN if there are too few.
// Equal values have exactly their own mean, so their advantages are exactly 0.
func moments(values []float64) (mean, std float64) {
	values = slices.DeleteFunc(slices.Clone(values), math.IsNaN)
	if len(values) == 0 {
		return math.NaN(), math.NaN()
	}
	var sum, squares float64
	for _, x := range values {
		sum += x
	}
	count := float64(len(values))
	mean = min(max(sum/count, slices.Min(values)), slices.Max(values))
	for _, x := range values {
		squares += float64((x - mean) * (x - mean))
	}
	return mean, math.Sqrt(squares / (count - 1))
}
