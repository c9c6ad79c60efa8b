package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/config"
)

// maxCompilers bounds the memory of a search, in which each goroutine holds a compiled program.
const maxCompilers = 16

// LayoutChoice is one way to spread a run over its ranks.
type LayoutChoice struct {
	Layout                    Layout `json:"layout"`
	MicroBatchSize            int    `json:"micro_batch_size"`
	GradientAccumulationSteps int    `json:"gradient_accumulation_steps"`
	GradientCheckpointing     bool   `json:"gradient_checkpointing"`
	// PeakBytes and BytesSent are those of each rank, as in [Forecast].
	PeakBytes int64 `json:"peak_bytes"`
	BytesSent int64 `json:"bytes_sent"`
	// Estimated says that XLA has not compiled this layout, so that a [Plan] of it may give another PeakBytes.
	Estimated bool `json:"estimated,omitempty"`
}

// YAML returns the lines that make the choice. They replace a config's own fsdp and deepspeed keys.
func (c LayoutChoice) YAML() []string {
	var lines []string
	switch stage := c.Layout.Stage; stage {
	case weightStage:
		lines = append(lines, "fsdp: full_shard")
	case stateStage, gradientStage:
		lines = append(lines, fmt.Sprintf("deepspeed: {zero_optimization: {stage: %d}}", stage))
	}
	return append(lines,
		fmt.Sprint("dp_replicate_size: ", c.Layout.Replicate),
		fmt.Sprint("dp_shard_size: ", c.Layout.Shard),
		fmt.Sprint("tensor_parallel_size: ", c.Layout.Tensor),
		fmt.Sprint("micro_batch_size: ", c.MicroBatchSize),
		fmt.Sprint("gradient_accumulation_steps: ", c.GradientAccumulationSteps),
		fmt.Sprint("gradient_checkpointing: ", c.GradientCheckpointing))
}

// PlanLayouts lists the layouts of options.Ranks ranks in which each needs at most that many bytes, least traffic
// first. All keep the rows of a step as cfg has them on that many ranks, and so train alike. Like [Plan], it starts
// no rank. On XLA only cfg's own layout is compiled, and the memory of the others is estimated from it.
func PlanLayouts(ctx context.Context, cfg *Config, options Options, bytes int64) ([]LayoutChoice, error) {
	j, err := prepare(ctx, cfg, options, alone(options.Ranks))
	if err != nil {
		return nil, err
	}
	return j.layoutsWithin(ctx, j.measureProcess(), bytes)
}

func (j *job) layoutsWithin(ctx context.Context, process footprint, bytes int64) ([]LayoutChoice, error) {
	candidates := slices.DeleteFunc(j.candidates(), func(l config.Layout) bool { return j.leastState(l) > bytes })
	found, failures := make([][]LayoutChoice, len(candidates)), make([]error, len(candidates))
	var next atomic.Int64
	var compiling sync.WaitGroup
	for range min(host.Cores(), maxCompilers) {
		compiling.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(candidates)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				found[i], failures[i] = j.try(ctx, candidates[i], process, bytes)
			}
		})
	}
	compiling.Wait()
	if err := cmp.Or(ctx.Err(), errors.Join(failures...)); err != nil {
		return nil, err
	}
	choices := append([]LayoutChoice{}, slices.Concat(found...)...) // so that none is [] in JSON, not null
	slices.SortStableFunc(choices, func(a, b LayoutChoice) int { return cmp.Compare(a.BytesSent, b.BytesSent) })
	return choices, nil
}

// candidates returns every layout that the model's heads and the rows of a step allow.
func (j *job) candidates() (layouts []config.Layout) {
	ranks, rows := j.site.size(), j.config.BatchSize*j.sharding.DataRanks()
	for _, tensorRanks := range divisors(ranks) {
		dataRanks := ranks / tensorRanks
		if _, err := j.loadModel(tensorRanks); err != nil || rows%dataRanks != 0 {
			continue
		}
		l := config.Layout{MicroBatchSize: j.config.MicroBatchSize}
		for rows/dataRanks%l.MicroBatchSize != 0 {
			l.MicroBatchSize--
		}
		l.Accumulation = rows / dataRanks / l.MicroBatchSize
		for _, shard := range divisors(dataRanks) {
			for _, stage := range distinctStages(shard, l.Accumulation) {
				l.Sharding = config.Sharding{
					Replicate: dataRanks / shard, Shard: shard, Tensor: tensorRanks,
					Stage: stage, ReshardAfterForward: stage == weightStage,
				}
				layouts = append(layouts, l)
			}
		}
	}
	return layouts
}

// distinctStages leaves out the stages that would compile to the same program as another.
func distinctStages(shard, accumulation int) []int {
	switch {
	case shard == 1:
		return []int{0}
	case accumulation == 1: // no gradient outlives a micro-batch
		return []int{gradientStage, weightStage}
	}
	return []int{stateStage, gradientStage, weightStage}
}

func divisors(n int) (all []int) {
	for d := 1; d <= n; d++ {
		if n%d == 0 {
			all = append(all, d)
		}
	}
	return all
}

// leastState bounds a rank's weights, accumulators and optimizer state from below, without compiling.
func (j *job) leastState(l config.Layout) int64 {
	shardedFrom := func(stage int, variables ...[]*graph.Variable) (bytes int64) {
		for _, v := range slices.Concat(variables...) {
			bytes += int64(v.Shape().Len()) * int64(v.DType().Size()) / int64(l.Tensor)
		}
		if l.Stage >= stage {
			return bytes / int64(l.Shard)
		}
		return bytes
	}
	gs := j.graphs
	least := shardedFrom(weightStage, gs.weights, gs.frozen)
	for i := range gs.weights {
		least += shardedFrom(stateStage, gs.optimizer.StateOf(i))
	}
	if l.Accumulation > 1 {
		least += shardedFrom(gradientStage, gs.weights) // their accumulators are no narrower
	}
	return least
}

// try compiles a layout without recomputation and with it, and returns those of the two that fit.
func (j *job) try(ctx context.Context, l config.Layout, process footprint, bytes int64) ([]LayoutChoice, error) {
	var fit []LayoutChoice
	for _, recompute := range []bool{false, true} {
		c := j.config.WithLayout(l)
		c.Sharding, c.GradientCheckpointing = l.Sharding, recompute
		variant, err := j.with(ctx, c)
		if err != nil {
			return nil, err
		}
		if f := variant.forecast(process); f.PeakBytes <= bytes {
			fit = append(fit, LayoutChoice{
				f.Layout, l.MicroBatchSize, l.Accumulation, recompute, f.PeakBytes, f.BytesSent, !j.device.isHost(),
			})
		}
	}
	return fit, nil
}
