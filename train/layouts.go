package train

import (
	"context"
	"fmt"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/run/plan"
)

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
	Estimated bool `json:"estimated,omitzero"`
}

// YAML returns the lines that make the choice. They replace a config's own fsdp, deepspeed and expert_parallel_size keys.
func (c LayoutChoice) YAML() []string {
	var lines []string
	switch stage := c.Layout.Stage; stage {
	case config.WeightStage:
		lines = append(lines, "fsdp: full_shard")
	case config.StateStage, config.GradientStage:
		lines = append(lines, fmt.Sprintf("deepspeed: {zero_optimization: {stage: %d}}", stage))
	}
	for _, axis := range config.Spread(c.Layout).Axes() {
		if axis.Name != config.ExpertAxis || axis.Size > 1 { // most models have no experts
			lines = append(lines, fmt.Sprint(axis.Key, ": ", axis.Size))
		}
	}
	return append(lines,
		fmt.Sprint("micro_batch_size: ", c.MicroBatchSize),
		fmt.Sprint("gradient_accumulation_steps: ", c.GradientAccumulationSteps),
		fmt.Sprint("gradient_checkpointing: ", c.GradientCheckpointing))
}

// PlanLayouts lists the layouts of options.Ranks ranks in which each needs at most that many bytes, least traffic
// first. All keep the rows of a step as cfg has them on that many ranks, and so train alike. Like [Plan], it starts
// no rank. On XLA only cfg's own layout is compiled, and the memory of the others is estimated from it.
func PlanLayouts(ctx context.Context, cfg *Config, options Options, bytes int64) ([]LayoutChoice, error) {
	p, process, err := prepare(ctx, cfg, options, site.Alone(options.Ranks))
	if err != nil {
		return nil, err
	}
	return layoutsWithin(ctx, p, process, bytes)
}

func layoutsWithin(ctx context.Context, p *plan.Plan, process plan.Footprint, bytes int64) ([]LayoutChoice, error) {
	found, err := p.Search(ctx, process, bytes)
	if err != nil {
		return nil, err
	}
	choices := make([]LayoutChoice, len(found)) // never nil, so that having none shows in JSON
	for i, c := range found {
		choices[i] = LayoutChoice{
			Layout(c.Spread), c.MicroBatchSize, c.Accumulation, c.Recompute, c.PeakBytes, c.BytesSent, !p.Device.IsHost(),
		}
	}
	return choices, nil
}
