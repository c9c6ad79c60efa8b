package plan

import (
	"context"

	"github.com/shoal/shoal/internal/run/judge"
	"github.com/shoal/shoal/internal/run/task"
)

// chooseTask settles the questions of the run's evaluations.
func (p *Plan) chooseTask() (err error) {
	if c := p.Config; p.Steps.Eval > 0 && c.AnswersInRun() {
		p.Task, err = task.New(c, p.Model, p.Data.Parts, p.Data.Splits()[1:])
	}
	return err
}

// openTaskJudge shares the run's own judge if the rewards are the same, so that no reward model is held twice.
func (p *Plan) openTaskJudge(ctx context.Context) (err error) {
	c := p.Config
	switch {
	case p.Task == nil || !p.Site.Leads():
	case p.Judge != nil && !c.IsSet("eval_reward_funcs"):
		p.TaskJudge = p.Judge
	default:
		p.TaskJudge, err = judge.Open(ctx, judge.Options{
			Site: p.Site, Config: c, Rewards: c.EvalRewards(), Device: p.Device.Device, Longest: p.Task.Need(1).Context,
		})
	}
	return err
}

// judges returns all that the run has, each once.
func (p *Plan) judges() (judges []*judge.Judge) {
	if p.Judge != nil {
		judges = append(judges, p.Judge)
	}
	if p.TaskJudge != nil && p.TaskJudge != p.Judge {
		judges = append(judges, p.TaskJudge)
	}
	return judges
}

func (p *Plan) remarkOnTask() {
	switch {
	case p.Task != nil:
		p.Task.Remark(p.Site)
	case !p.Config.Answering.InRun:
	case p.Steps.Eval == 0:
		p.Site.Warning(p.Config.Errorf("eval_generate", "it has no effect, since the run never evaluates; "+
			"that needs val_set_size or test_datasets, and an eval_strategy other than no").Error())
	default:
		p.Site.Warning(p.Config.Errorf("eval_generate", task.NoQuestions).Error())
	}
}
