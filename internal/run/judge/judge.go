// Package judge scores samples with a config's rewards, which may be built in, Python functions, models or a program's own.
package judge

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/reward"
)

// Options say what a judge scores with, and where.
type Options struct {
	Site    site.Site // the other processes take no part
	Config  *config.Config
	Rewards []config.RewardFunc // from Config.Rewards or Config.EvalRewards

	// These are for reward models. Longest is the most tokens in a prompt and its completion together.
	Device  engine.Device
	Longest int
}

// State is where the run stands, which Python functions see as trainer_state.
type State struct {
	Step, Steps int // those that are done, and all
	Epoch       float64
}

// A scorer is one kind of reward.
type scorer interface {
	// check refuses rows that it could not score. They have no completions.
	check(ctx context.Context, rows iter.Seq[reward.Sample]) error
	// score returns a number or reward.None for each sample.
	score(ctx context.Context, samples []reward.Sample, call call) ([]float64, error)
}

// A call is what a scorer has besides the samples.
type call struct {
	State
	limit time.Duration
	logs  *Scores // gets what the function logs
}

// A Judge has a list of rewards. It is not safe for concurrent use.
type Judge struct {
	Names   []string // all different
	Weights []float64

	funcs   []config.RewardFunc
	scorers []scorer
	models  []*model
	child   *child
	limit   time.Duration
	warn    func(message string) // nil once it has been used
}

// Open finds the rewards, and compiles any models. It neither starts Python nor reads weights: the first call that needs
// those does. The caller closes the judge.
func Open(ctx context.Context, o Options) (*Judge, error) {
	// An evaluation with other rewards needs none to learn from.
	if err := o.Config.CheckRewards(); err != nil && slices.Equal(o.Rewards, o.Config.Rewards()) {
		return nil, err
	}
	o.Site.Processes = comm.Alone()
	j := &Judge{funcs: o.Rewards, child: &child{options: o.Config.Python()}, limit: o.Config.Python().Timeout}
	j.warn = o.Site.Warning
	for _, f := range o.Rewards {
		name := f.Name
		for n := 2; slices.Contains(j.Names, name); n++ {
			name = fmt.Sprintf("%s_%d", f.Name, n)
		}
		s, err := j.open(ctx, o, f)
		if err != nil {
			return nil, err
		}
		j.Names, j.Weights, j.scorers = append(j.Names, name), append(j.Weights, f.Weight), append(j.scorers, s)
	}
	return j, nil
}

func (j *Judge) open(ctx context.Context, o Options, f config.RewardFunc) (scorer, error) {
	switch f.Kind {
	case config.PythonReward:
		return &pythonFunc{RewardFunc: f, child: j.child, config: o.Config}, nil
	case config.ModelReward:
		m, err := openModel(ctx, o, f)
		if err == nil {
			j.models = append(j.models, m)
		}
		return m, err
	}
	return openFunc(f)
}

// Memory returns the bytes that the reward models take on the device.
func (j *Judge) Memory() (sum engine.Memory) {
	for _, m := range j.models {
		sum.Variables += m.program.Memory().Variables
		sum.Workspace += m.program.Memory().Workspace
	}
	return sum
}

// Check finds, before any work is done, what would stop a reward: a function that cannot be imported, a missing column, or
// weights that do not load. The rows are all that will be scored, with no completions. It may go through them several times.
func (j *Judge) Check(ctx context.Context, rows iter.Seq[reward.Sample]) error {
	for i, s := range j.scorers {
		if err := s.check(ctx, rows); err != nil {
			if failure, ok := errors.AsType[*reward.Error](err); ok {
				failure.Reward = j.Names[i]
			}
			return err
		}
	}
	return nil
}

// Identity returns what must not change when a run is resumed. A function's code is not part of it, since a run that the
// function has stopped must go on once that is mended.
func (j *Judge) Identity(ctx context.Context) (checkpoint.Identity, error) {
	id := checkpoint.Identity{}
	for i, f := range j.funcs {
		what := string(f.Kind)
		switch f.Kind {
		case config.PythonReward:
			what = f.Source
		case config.ModelReward:
			content, err := j.scorers[i].(*model).content(ctx)
			if err != nil {
				return nil, err
			}
			what = "a model of " + content
		case config.ExactMatch, config.NumberMatch, config.RegexMatch:
			what += fmt.Sprintf(" of %q", f.Column+f.Pattern)
		case config.LengthReward:
			what += fmt.Sprintf(" of %d to %d %s", f.Min, f.Max, f.Unit)
		case config.ValidJSON, config.OwnReward:
		}
		id["the reward "+j.Names[i]] = fmt.Sprintf("%s, with the weight %v", what, f.Weight)
	}
	return id, nil
}

// Scores holds what the rewards have made of some samples.
type Scores struct {
	// ByReward has each reward's score for each sample, or NaN where it does not apply.
	ByReward [][]float64
	// Total has each sample's weighted sum of the scores that apply.
	Total []float64

	// These have what Python functions have passed to log_extra, with a value for each sample, and to log_metric. They may be nil.
	Extra   map[string][]jsontext.Value
	Metrics map[string][]float64
}

// Score scores the samples with each reward in turn. Unless ctx is done, an error is a [*reward.Error].
func (j *Judge) Score(ctx context.Context, samples []reward.Sample, state State) (Scores, error) {
	all := Scores{ByReward: make([][]float64, len(j.scorers)), Total: make([]float64, len(samples))}
	if len(samples) == 0 {
		return all, nil
	}
	for i, s := range j.scorers {
		scores, err := scoreChecked(ctx, s, samples, call{state, j.limit, &all})
		if err != nil {
			failure := blame(ctx, s, samples, call{state, j.limit, new(Scores)}, err)
			if ctx.Err() != nil {
				return Scores{}, ctx.Err()
			}
			failure.Reward = j.Names[i]
			return Scores{}, failure
		}
		all.ByReward[i] = slices.Clone(scores)
		for k, score := range scores {
			if score == reward.None {
				all.ByReward[i][k] = math.NaN()
			} else {
				all.Total[k] += float64(j.Weights[i] * score)
			}
		}
	}
	j.warnOfUnscored(samples, all)
	return all, nil
}

// warnOfUnscored tells of the first sample that no reward applies to.
func (j *Judge) warnOfUnscored(samples []reward.Sample, all Scores) {
	for i, s := range samples {
		applies := func(scores []float64) bool { return !math.IsNaN(scores[i]) }
		if j.warn != nil && !slices.ContainsFunc(all.ByReward, applies) {
			j.warn(s.Origin + ": every reward returned None for a completion of this row; make at least one apply to each row")
			j.warn = nil
		}
	}
}

// Close ends Python, and frees the models.
func (j *Judge) Close() (err error) {
	j.child.close()
	for _, m := range j.models {
		err = errors.Join(err, m.close())
	}
	return err
}
