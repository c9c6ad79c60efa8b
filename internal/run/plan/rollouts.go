package plan

import (
	"context"

	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/rollout"
)

// Fixed returns the training feed if all its rows are known, and otherwise nil.
func (p *Plan) Fixed() *feed.Fixed {
	f, _ := p.Training.(*feed.Fixed)
	return f
}

// Rollouts returns the training feed if the run samples its rows, and otherwise nil.
func (p *Plan) Rollouts() *rollout.Feed {
	f, _ := p.Training.(*rollout.Feed)
	return f
}

// rolloutNeeds returns what the training feed samples, if anything.
func (p *Plan) rolloutNeeds() infer.Limits {
	if rollouts := p.Rollouts(); rollouts != nil {
		return rollouts.Limits()
	}
	return infer.Limits{}
}

// openJudge starts nothing, so a plan that is not run needs no closing.
func (p *Plan) openJudge(ctx context.Context) (err error) {
	if rollouts := p.Rollouts(); rollouts != nil && p.Site.Leads() {
		p.Judge, err = judge.Open(ctx, judge.Options{
			Site: p.Site, Config: p.Config, Rewards: p.Config.Rewards(), Device: p.Device.Device, Longest: rollouts.Limits().Context,
		})
	}
	return err
}
