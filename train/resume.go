package train

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/store/checkpoint"
)

const resumeKey = "resume_from_checkpoint"

// An outset is where a run starts. All processes find the same.
type outset struct {
	identity checkpoint.Identity
	base     checkpoint.Base
	from     *checkpoint.Checkpoint // nil for step 0
	finished *checkpoint.Progress   // set if output_dir has the run's final model, so that nothing is left to do
}

func (o outset) close() error {
	if o.from == nil {
		return nil
	}
	return o.from.Close()
}

func (j *job) resumes() bool { return j.config.AutoResume || j.config.ResumeFromCheckpoint != "" }

// resumesNewest reports whether the run goes on from wherever output_dir has got to.
func (j *job) resumesNewest() bool {
	c := j.config
	return c.ResumeFromCheckpoint == "" && c.AutoResume || sameFile(c.ResumeFromCheckpoint, c.OutputDir)
}

// A survey is what the leading process finds on the disk.
type survey struct {
	Finished   *checkpoint.Progress
	Candidates []string // checkpoints, in the order in which to try them
}

// findOutset settles where the run starts. It changes no file.
func (j *job) findOutset(ctx context.Context, weights firstWeights) (o outset, err error) {
	o.base = j.describeBase(weights.base)
	o.identity, err = j.identity(ctx, weights)
	if err != nil || !j.resumes() {
		return o, err
	}
	found, err := fromLeader(j.site, func() (survey, error) { return j.survey(o.identity) })
	o.finished = found.Finished
	if err != nil || o.finished != nil {
		return o, err
	}
	o.from, err = j.openFirstWhole(ctx, found.Candidates)
	if err != nil {
		return o, err
	}
	switch c := j.config; {
	case o.from != nil:
		return o, j.checkResumable(o)
	case c.AutoResume && j.resumesNewest():
		return o, nil
	default:
		return o, c.Errorf(resumeKey, "%s has no whole checkpoint of shoal's to resume; name another, "+
			"or give it as base_model to start from its weights alone", c.ResumeFromCheckpoint)
	}
}

func (j *job) survey(id checkpoint.Identity) (s survey, err error) {
	folder, named := j.folder(), filepath.Clean(j.config.ResumeFromCheckpoint)
	below, numbered := checkpoint.StepOf(named)
	switch _, missing := os.Stat(named); {
	case j.resumesNewest():
		run := folder.Run()
		if done := run.Finished; done != nil && done.Step == j.steps.Total && run.Identity.Changes(id) == "" &&
			holdsModel(folder.Dir) {
			return survey{Finished: done}, nil
		}
		numbered = false
	case missing != nil:
		return s, j.config.Errorf(resumeKey, "%w; name a checkpoint-N folder", missing)
	case numbered:
		s.Candidates, folder.Dir = []string{named}, filepath.Dir(named)
	case checkpoint.Is(named):
		return survey{Candidates: []string{named}}, nil
	default:
		folder.Dir = named
	}
	steps, err := folder.Steps()
	for _, step := range slices.Backward(steps) {
		if !numbered || step < below {
			s.Candidates = append(s.Candidates, folder.Path(step))
		}
	}
	return s, err
}

// openFirstWhole returns the first checkpoint that can be resumed, if any, and names those that it passes over.
func (j *job) openFirstWhole(ctx context.Context, candidates []string) (*checkpoint.Checkpoint, error) {
	for _, dir := range candidates {
		c, err := checkpoint.Open(ctx, dir, j.site.processes)
		switch {
		case errors.Is(err, checkpoint.ErrDamaged):
			j.options.Warning(err.Error())
		case err != nil || !c.WeightsOnly:
			return c, err
		default:
			j.options.Warning(dir + " was written with save_only_model, and has no optimizer state to resume")
			if err := c.Close(); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

func (j *job) checkResumable(o outset) error {
	if changes := o.from.Identity.Changes(o.identity); changes != "" {
		return fmt.Errorf("cannot resume %s: %s\nundo that, or start a new run in another output_dir, "+
			"which may take the checkpoint as its %s", o.from.Dir, changes, j.startKey())
	}
	if done := o.from.Progress.Step; done > j.steps.Total {
		return fmt.Errorf("cannot resume %s: the run has only %d steps; raise max_steps or num_epochs, "+
			"or name an earlier checkpoint in %s", o.from.Dir, j.steps.Total, resumeKey)
	}
	return nil
}

// startKey returns the key by which a new run starts from the weights in one of this job's checkpoints.
func (j *job) startKey() string {
	if j.config.Adapter != "" {
		return "lora_model_dir"
	}
	return "base_model"
}

// announce says where a run that was asked to resume starts.
func (j *job) announce(o outset) {
	switch dir := j.config.OutputDir; {
	case o.finished != nil:
		j.options.Notice(fmt.Sprintf("the run in %s has already finished its %d steps", dir, o.finished.Step))
	case o.from != nil:
		j.options.Notice(fmt.Sprintf("resuming from %s, after step %d of %d", o.from.Dir, o.from.Progress.Step, j.steps.Total))
	case j.resumes():
		j.options.Notice(dir + " has no whole checkpoint, so training starts at step 0")
	}
}
