package train

import (
	"context"
	"fmt"

	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// checkpointIsDue reports whether the schedule has a checkpoint after the latest step.
func (w *worker) checkpointIsDue() bool {
	done, interval := w.progress.Step, w.plan.Steps.Save
	return interval > 0 && (done%interval == 0 || w.atEnd()) || done == 1 && w.plan.Config.SaveFirstStep
}

// A savePoint is a state of the run that is on the disk.
type savePoint struct {
	step        int
	weightsOnly bool
}

// checkpointIfDue saves the run if the schedule or a request says so, and then removes old checkpoints.
func (w *worker) checkpointIfDue() error {
	done, asked := w.progress.Step, w.requests&(saveRequest|stopRequest) != 0
	w.requests &^= saveRequest
	point := savePoint{step: done, weightsOnly: w.plan.Config.SaveOnlyModel && !asked}
	if w.saved == point || w.saved == (savePoint{step: done}) || !asked && !w.checkpointIsDue() {
		return nil
	}
	state := checkpoint.State{
		Identity: w.start.Identity, Base: w.initial.Origin(), Progress: w.log.Complete(w.progress),
		WeightsOnly: point.weightsOnly,
	}
	folder := w.out.Folder
	err := folder.Save(w.rank, checkpoint.Snapshot{
		State: state, Files: w.checkpointFiles,
		Variables: w.plan.Graphs.Saved(state.WeightsOnly), Storage: w.runner, Mesh: w.plan.Mesh, Layouts: w.plan.Graphs.Layouts,
	})
	w.saved = point
	if err != nil || w.rank.ID() != 0 {
		return err
	}
	if limit := w.plan.Config.SaveTotalLimit; limit > 0 {
		if err := folder.Prune(limit); err != nil {
			w.plan.Site.Warning(fmt.Sprint("an old checkpoint could not be removed: ", err))
		}
	}
	tell(w.options.Checkpoint, Checkpoint{Step: done, Dir: folder.Path(done)})
	return nil
}

// checkpointFiles returns the files that make a checkpoint a model or an adapter, and the log so far.
func (w *worker) checkpointFiles() (map[string][]byte, error) {
	files, err := w.initial.Output().Files(tensor.Float32)
	if err == nil {
		files[record.StateFile], err = w.log.State()
	}
	return files, err
}

// restore replaces the rank's part of all that trains, and its progress, with those of a checkpoint.
func (w *worker) restore(ctx context.Context, from *checkpoint.Checkpoint) error {
	w.progress, w.saved = from.Progress, savePoint{step: from.Progress.Step}
	return w.initial.Restore(ctx, w.runner, from, w.plan.Graphs.Saved(false))
}
