package config

import (
	"cmp"
	"fmt"
	"math"
)

// DeepSpeedWarmup describes the warm-up of a DeepSpeed scheduler block. It is zero if there is no such block.
type DeepSpeedWarmup struct {
	Curve WarmupCurve
	Start float64 // the share of the peak learning rate that it rises from
}

// WarmupCurve is the way that the learning rate rises.
type WarmupCurve string

// The curves of DeepSpeed's warm-up.
const (
	LogWarmup    WarmupCurve = "log"
	LinearWarmup WarmupCurve = "linear"
)

// DeepSpeed's defaults, where they differ from the YAML's.
const (
	deepSpeedWarmupSteps = 1000
	deepSpeedCosineFloor = 1e-4
)

const schedulerParamsKey = schedulerKey + ".params"

// DeepSpeedSchedule returns the share of LearningRate that each update uses, counting from 0, or nil if the config
// has no DeepSpeed scheduler block. Where there is one, it replaces the schedule that LRScheduler names.
func (c *Config) DeepSpeedSchedule(steps Steps) func(update int) float64 {
	w, shape, floor := c.DeepSpeedWarmup, c.LRScheduler, c.CosineMinLRRatio
	if w.Curve == "" {
		return nil
	}
	warmup, total := float64(max(2, steps.Warmup)), float64(steps.Total)
	decay := max(1, total-warmup)
	between := func(low, fraction float64) float64 { return low + (1-low)*fraction }
	return func(update int) float64 {
		// DeepSpeed's scheduler takes its step 0 only after the first update.
		switch step := float64(update - 1); {
		case step < 0 && shape == Cosine:
			return 0
		case step < 0:
			return w.Start
		case step < warmup && w.Curve == LogWarmup:
			return between(w.Start, math.Log(step+1)/math.Log(warmup))
		case step < warmup:
			return between(w.Start, step/warmup)
		case shape == Linear:
			return between(w.Start, max(0, (total-step)/decay))
		case shape == Cosine:
			return between(floor, (1+math.Cos(math.Pi*min(1, (step-warmup+1)/decay)))/2)
		}
		return 1
	}
}

func (d *decoder) readWarmupSteps(key string, n *node) error {
	if d.IsSet("warmup_ratio") {
		return d.errConflict(n, "warmup_ratio", d.WarmupRatio)
	}
	count := numberWhere("a whole number of 0 or more", func(x float64) bool { return x >= 0 && isWhole(x) })
	return mirror("", "warmup_steps", &d.WarmupSteps, count).read(d, key, n)
}

func (d *decoder) readTotalSteps(key string, n *node) error {
	if d.MaxSteps <= 0 {
		if d.IsSet("num_epochs") {
			return d.errConflict(n, "num_epochs", d.NumEpochs)
		}
		delete(d.places, "max_steps") // 0 and -1 mean unset
	}
	return mirror("", "max_steps", &d.MaxSteps, integer(1, maxExact)).read(d, key, n)
}

// validateDeepSpeedScheduler checks a scheduler block against its type, and fills in DeepSpeed's defaults.
func (d *decoder) validateDeepSpeedScheduler() {
	const typeKey = schedulerKey + ".type"
	if !d.IsSet(typeKey) || d.problems.concern(typeKey) {
		return
	}
	foreign := map[Scheduler][]string{
		ConstantWithWarmup: {"warmup_min_ratio", "cos_min_ratio", "total_num_steps"},
		Linear:             {"warmup_min_ratio", "cos_min_ratio"},
		Cosine:             {"warmup_min_lr", "warmup_max_lr"},
	}
	for _, name := range foreign[d.LRScheduler] {
		if key := nested(schedulerParamsKey, name); d.IsSet(key) {
			d.fail(key, fmt.Errorf("the scheduler in %s has no such setting; remove it", d.cite(typeKey)))
		}
	}
	s := d.deepSpeed
	d.DeepSpeedWarmup.Curve = cmp.Or(d.DeepSpeedWarmup.Curve, LogWarmup)
	if s.minRate > d.LearningRate && d.IsSet("learning_rate") {
		d.fail(schedulerParamsKey+".warmup_min_lr", fmt.Errorf("%v is above %s, which is %v; lower it",
			s.minRate, d.cite("learning_rate"), d.LearningRate))
	} else if s.minRate > 0 {
		d.DeepSpeedWarmup.Start = s.minRate / d.LearningRate
	}
	if !d.IsSet(schedulerParamsKey+".warmup_num_steps") && !d.IsSet("warmup_steps") && !d.IsSet("warmup_ratio") {
		d.WarmupSteps = deepSpeedWarmupSteps
	}
	if d.LRScheduler == Cosine && !d.IsSet("cosine_min_lr_ratio") {
		d.CosineMinLRRatio = deepSpeedCosineFloor
	}
}
