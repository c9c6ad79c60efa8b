package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/run/step"
)

// maxCompilers bounds the memory of a search, in which each goroutine holds a compiled program.
const maxCompilers = 16

// A Choice is a layout that fits, with what it costs each rank.
type Choice struct {
	config.Layout
	Recompute            bool
	PeakBytes, BytesSent int64
}

// Search lists the layouts of the plan's ranks in which each needs at most that many bytes, with the least traffic first.
// All have the same rows in a step.
func (p *Plan) Search(ctx context.Context, process Footprint, bytes int64) ([]Choice, error) {
	candidates := slices.DeleteFunc(p.candidates(), func(l config.Layout) bool { return p.leastState(l) > bytes })
	found := make([][]Choice, len(candidates))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(host.Cores(), maxCompilers))
	for i, l := range candidates {
		group.Go(func() (err error) {
			found[i], err = p.try(ctx, l, process, bytes)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	choices := slices.Concat(found...)
	slices.SortStableFunc(choices, func(a, b Choice) int { return cmp.Compare(a.BytesSent, b.BytesSent) })
	return choices, nil
}

// candidates returns every layout that the model's heads and experts, and the rows of a step, allow.
func (p *Plan) candidates() (layouts []config.Layout) {
	ranks := p.Site.Size()
	for _, tensorRanks := range divisors(ranks) {
		for _, expertRanks := range divisors(ranks / tensorRanks) {
			spread := config.Spread{Expert: expertRanks, Tensor: tensorRanks}
			if p.canSplit(spread) {
				layouts = append(layouts, p.shardings(spread)...)
			}
		}
	}
	return layouts
}

// canSplit reports whether the models allow a spread's Expert and Tensor.
func (p *Plan) canSplit(spread config.Spread) bool {
	if spread.Expert > 1 && (p.Config.Reproducible || len(p.Model.Params.Mixtures()) == 0) {
		return false
	}
	_, _, err := p.build(p.Config, spread)
	return err == nil
}

// shardings returns the layouts that have a spread's Expert and Tensor.
func (p *Plan) shardings(spread config.Spread) (layouts []config.Layout) {
	rows, dataRanks := p.Config.BatchSize*p.Layout.DataRanks(), p.Site.Size()/spread.Tensor
	if rows%dataRanks != 0 {
		return nil
	}
	l := config.Layout{MicroBatchSize: p.Config.MicroBatchSize}
	for rows/dataRanks%l.MicroBatchSize != 0 {
		l.MicroBatchSize--
	}
	l.Accumulation = rows / dataRanks / l.MicroBatchSize
	for _, shard := range divisors(dataRanks / spread.Expert) {
		for _, stage := range distinctStages(shard, spread.Expert, l.Accumulation) {
			spread.Replicate, spread.Shard, spread.Stage = dataRanks/spread.Expert/shard, shard, stage
			l.Sharding = config.Sharding{Spread: spread, ReshardAfterForward: stage == config.WeightStage}
			layouts = append(layouts, l)
		}
	}
	return layouts
}

// distinctStages leaves out the stages that would compile to the same program as another.
func distinctStages(shard, expert, accumulation int) (stages []int) {
	if shard == 1 {
		stages = append(stages, 0)
	}
	if shard*expert == 1 {
		return stages
	}
	if accumulation > 1 { // otherwise no gradient outlives a micro-batch
		stages = append(stages, config.StateStage)
	}
	return append(stages, config.GradientStage, config.WeightStage)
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
func (p *Plan) leastState(l config.Layout) (least int64) {
	variables := maps.Clone(p.Graphs.Variables)
	delete(variables, step.Accumulator)
	delete(variables, step.Sampling) // which depends on the layout
	if l.Accumulation > 1 {
		variables[step.Accumulator] = variables[step.Weight] // whose accumulators are no narrower
	}
	for role, list := range variables {
		parts := int64(l.Tensor * l.Expert)
		if l.Stage >= role.Stage() {
			parts *= int64(l.Shard)
		}
		for _, v := range list {
			least += int64(v.Shape().Len()) * int64(v.DType().Size()) / parts
		}
	}
	return least
}

// try compiles a layout without recomputation and with it, and returns those of the two that fit.
func (p *Plan) try(ctx context.Context, l config.Layout, process Footprint, bytes int64) (fit []Choice, err error) {
	for _, recompute := range []bool{false, true} {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		c := p.Config.WithLayout(l)
		c.Sharding, c.GradientCheckpointing = l.Sharding, recompute
		variant, err := p.with(ctx, c)
		if err != nil {
			return nil, err
		}
		if peak, _ := variant.Peaks(process); peak <= bytes {
			fit = append(fit, Choice{variant.Layout, recompute, peak, variant.BytesSent()})
		}
	}
	return fit, nil
}
