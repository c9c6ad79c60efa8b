package rollout

import (
	"maps"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/run/loss"
)

// MeanReward is the name of the mean of the completions' weighted rewards.
const MeanReward = "reward"

// Measures returns the names under which a round is logged, given those of its rewards.
func Measures(rewards []string) []string {
	v := verdict{}
	v.ByReward = make([][]float64, len(rewards))
	return slices.Sorted(maps.Keys(allMeasures(new(round), v, rewards)))
}

// measure returns what TRL logs of a round, but for what is undefined. A function's own metrics keep their names, unless those
// are taken.
func measure(r *round, v verdict, rewards []string) map[string]float64 {
	measures := allMeasures(r, v, rewards)
	for _, name := range slices.Sorted(maps.Keys(v.Metrics)) {
		mean, _ := moments(v.Metrics[name])
		if _, taken := measures[name]; taken || loss.IsTaken(name) {
			name = "rewards/" + name
		}
		measures[name] = mean
	}
	maps.DeleteFunc(measures, func(_ string, value float64) bool { return math.IsNaN(value) })
	return measures
}

func allMeasures(r *round, v verdict, rewards []string) map[string]float64 {
	m := map[string]float64{"frac_reward_zero_std": v.flat}
	m[MeanReward], m["reward_std"] = moments(v.rewards)
	for k, name := range rewards {
		m["rewards/"+name+"/mean"], m["rewards/"+name+"/std"] = moments(v.ByReward[k])
	}
	var lengths, ended []float64
	for _, c := range r.completions() {
		lengths = append(lengths, float64(len(c.IDs)))
		if c.Ended {
			ended = append(ended, float64(len(c.IDs)))
		}
	}
	m["completions/clipped_ratio"] = float64(len(lengths)-len(ended)) / float64(len(lengths))
	for suffix, values := range map[string][]float64{"_length": lengths, "_terminated_length": ended} {
		if len(values) == 0 {
			values = []float64{0}
		}
		m["completions/mean"+suffix], _ = moments(values)
		m["completions/min"+suffix], m["completions/max"+suffix] = slices.Min(values), slices.Max(values)
	}
	return m
}
