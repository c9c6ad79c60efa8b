package outdir

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/store/checkpoint"
)

// checkpoints returns the paths that are named like checkpoints.
func (d Dir) checkpoints() (paths []string) {
	steps, _ := d.Steps() // a folder that cannot be listed fails elsewhere
	for _, step := range steps {
		paths = append(paths, d.Path(step))
	}
	return paths
}

// Prune removes all but the newest keep checkpoints. Anything else in their folders is set aside.
func (d Dir) Prune(keep int) error {
	steps, err := d.Steps()
	if err != nil {
		return err
	}
	for _, step := range steps[:max(0, len(steps)-keep)] {
		strangers, err := d.Unlisted(step)
		if err != nil {
			return err
		}
		if err := d.evict(strangers); err != nil {
			return err
		}
		if err := d.Remove(step); err != nil {
			return err
		}
	}
	return nil
}

// Disown sets aside the checkpoints from a step on, so that no run resumes from them or takes them for its own.
func (d Dir) Disown(from int) error {
	paths := slices.DeleteFunc(d.checkpoints(), func(path string) bool {
		step, _ := checkpoint.StepOf(path)
		return step < from
	})
	to, err := d.setAside(paths)
	if to != "" {
		d.at.Notice(fmt.Sprintf("checkpoints that the run will not resume from were moved to %s, and you may delete them", to))
	}
	return err
}
