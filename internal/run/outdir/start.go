package outdir

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

const resumeKey = "resume_from_checkpoint"

// A Start is where a run starts. All processes find the same.
type Start struct {
	Identity checkpoint.Identity
	From     *checkpoint.Checkpoint // nil for step 0; the caller closes it
	Finished *checkpoint.Progress   // set if the folder has the run's final model, so that nothing is left to do
}

// RowsChanged reports whether the run goes on with other training rows than it has had.
func (s Start) RowsChanged() bool {
	return s.From != nil && s.From.Identity[plan.RowsFact] != s.Identity[plan.RowsFact]
}

func (d Dir) resumes() bool { return d.config.AutoResume || d.config.ResumeFromCheckpoint != "" }

// resumesNewest reports whether the run goes on from wherever output_dir has got to.
func (d Dir) resumesNewest() bool {
	c := d.config
	return c.ResumeFromCheckpoint == "" && c.AutoResume || sameFile(c.ResumeFromCheckpoint, d.Dir)
}

// A survey is what the leading process finds on the disk.
type survey struct {
	Finished   *checkpoint.Progress
	Candidates []string
}

// FindStart settles where a run of that many steps starts. It changes no file. Every process must call it.
func (d Dir) FindStart(ctx context.Context, id checkpoint.Identity, steps int) (s Start, err error) {
	s.Identity = id
	if !d.resumes() {
		return s, nil
	}
	found, err := site.FromLeader(d.at, func() (survey, error) { return d.survey(id, steps) })
	s.Finished = found.Finished
	if err != nil || s.Finished != nil {
		return s, err
	}
	s.From, err = d.openFirstWhole(ctx, found.Candidates)
	switch c := d.config; {
	case err != nil:
		return s, err
	case s.From != nil:
		return s, d.checkResumable(s, steps)
	case c.AutoResume && d.resumesNewest():
		return s, nil
	default:
		return s, c.Errorf(resumeKey, "%s has no whole checkpoint of shoal's to resume; name another, "+
			"or give it as base_model to start from its weights alone", c.ResumeFromCheckpoint)
	}
}

func (d Dir) survey(id checkpoint.Identity, total int) (s survey, err error) {
	run := d.Run()
	if done := run.Finished; d.resumesNewest() && done != nil && done.Step == total && run.Identity.Changes(id) == "" &&
		assemble.IsModel(d.Dir) {
		return survey{Finished: done}, nil
	}
	s.Candidates, err = d.candidates()
	return s, err
}

// candidates returns the checkpoints to resume from, in the order in which to try them.
func (d Dir) candidates() (dirs []string, err error) {
	folder, named := d.Folder, filepath.Clean(d.config.ResumeFromCheckpoint)
	below, numbered := checkpoint.StepOf(named)
	switch _, missing := os.Stat(named); {
	case d.resumesNewest():
		numbered = false
	case missing != nil:
		return nil, d.config.Errorf(resumeKey, "%w; name a checkpoint-N folder", missing)
	case numbered:
		dirs, folder.Dir = []string{named}, filepath.Dir(named)
	case checkpoint.Is(named):
		return []string{named}, nil
	default:
		folder.Dir = named
	}
	steps, err := folder.Steps()
	for _, step := range slices.Backward(steps) {
		if !numbered || step < below {
			dirs = append(dirs, folder.Path(step))
		}
	}
	return dirs, err
}

// Date returns the day that the run's chat template takes for today: the one on which the run first started. Every
// process must call it.
func (d Dir) Date() (time.Time, error) {
	return site.FromLeader(d.at, func() (time.Time, error) {
		if !d.resumes() {
			return time.Now(), nil
		}
		dirs, _ := d.candidates() // FindStart reports what is wrong with them
		if d.resumesNewest() {
			dirs = append(dirs, d.Dir)
		}
		for _, dir := range dirs {
			if made, err := provenance.Read(dir); err == nil && !made.Date.IsZero() {
				return made.Date, nil
			}
		}
		return time.Now(), nil
	})
}

// openFirstWhole returns the first checkpoint that can be resumed, if any, and names those that it passes over.
func (d Dir) openFirstWhole(ctx context.Context, candidates []string) (*checkpoint.Checkpoint, error) {
	for _, dir := range candidates {
		c, err := checkpoint.Open(ctx, dir, d.at.Processes)
		switch {
		case errors.Is(err, checkpoint.ErrDamaged):
			d.at.Warning(err.Error())
		case err != nil || !c.WeightsOnly:
			return c, err
		default:
			d.at.Warning(dir + " was written with save_only_model, and has no optimizer state to resume")
			if err := c.Close(); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

func (d Dir) checkResumable(s Start, steps int) error {
	others := maps.Clone(s.Identity)
	others[plan.RowsFact] = s.From.Identity[plan.RowsFact]
	if changes := s.From.Identity.Changes(others); changes != "" {
		key := "base_model"
		if d.config.Adapter != "" {
			key = "lora_model_dir"
		}
		return fmt.Errorf("cannot resume %s: %s\nundo that, or start a new run in another output_dir, "+
			"which may take the checkpoint as its %s", s.From.Dir, changes, key)
	}
	if s.RowsChanged() && !d.config.ResumeWithChangedRows {
		cause := "the data, the tokenizer or a setting about rows has changed"
		if !durable.Exists(s.From.Dir, provenance.File) {
			cause = "it was saved by an earlier release, and this one corrects the tokens, labels or order of some rows " +
				"(see the changelog); or else " + cause
		}
		return fmt.Errorf("cannot resume %s: %s\n%s\nto go on from step %d with the rows as they are now, "+
			"pass --resume-with-changed-rows", s.From.Dir, s.From.Identity.Changes(s.Identity), cause, s.From.Progress.Step)
	}
	if s.From.Progress.Step > steps {
		return fmt.Errorf("cannot resume %s: the run has only %d steps; raise max_steps or num_epochs, "+
			"or name an earlier checkpoint in %s", s.From.Dir, steps, resumeKey)
	}
	return nil
}

// Announce says where a run of that many steps starts, if it was asked to resume.
func (d Dir) Announce(s Start, steps int) {
	switch {
	case s.Finished != nil:
		d.at.Notice(fmt.Sprintf("the run in %s has already finished its %d steps", d.Dir, s.Finished.Step))
	case s.From != nil:
		d.at.Notice(fmt.Sprintf("resuming from %s, after step %d of %d", s.From.Dir, s.From.Progress.Step, steps))
	case d.resumes():
		d.at.Notice(d.Dir + " has no whole checkpoint, so training starts at step 0")
	}
}
