package train

import (
	"cmp"
	"context"
	"fmt"

	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// checkpointIsDue reports whether the schedule has a checkpoint after the latest step. One is put off while steps are
// failing, since the weights may be to blame.
func (w *worker) checkpointIsDue() bool {
	done, interval := w.progress.Step, w.plan.Steps.Save
	due := w.overdue || interval > 0 && (done%interval == 0 || w.atEnd()) || done == 1 && w.plan.Config.SaveFirstStep
	w.overdue = due && w.progress.FailedInARow > 0 && !w.atEnd()
	return due && !w.overdue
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
	w.saved, w.spare = point, true
	if err != nil {
		return err
	}
	// Only the next step shows whether these weights still work, so the checkpoint before them stays until then.
	if !w.failing() {
		w.prune(2)
	}
	tell(w.options.Checkpoint, Checkpoint{Step: done, Dir: folder.Path(done)})
	return nil
}

// prune removes the checkpoints beyond save_total_limit, but keeps at least that many.
func (w *worker) prune(least int) {
	limit := w.plan.Config.SaveTotalLimit
	if w.rank.ID() != 0 || limit <= 0 {
		return
	}
	if err := w.out.Prune(max(limit, least)); err != nil {
		w.plan.Site.Warning(fmt.Sprint("an old checkpoint could not be removed: ", err))
	}
}

// checkpointFiles returns the files that make a checkpoint a model or an adapter, its record, and the log so far.
func (w *worker) checkpointFiles() (map[string][]byte, error) {
	files, err := w.initial.Output().Files(tensor.Float32)
	if err != nil {
		return nil, err
	}
	files[provenance.File], err = w.made.Encode(w.out.Path(w.progress.Step))
	if err != nil {
		return nil, err
	}
	if w.steps.NeedsReference() {
		files[loss.ReferenceFile] = w.steps.Reference.Encode()
	}
	if w.sampler != nil {
		if err := w.sampler.AddTo(files, w.progress.Step); err != nil {
			return nil, err
		}
	}
	files[record.StateFile], err = w.log.State()
	return files, cmp.Or(err, w.log.AddAnswers(files), w.log.Sync())
}

// restore replaces the rank's part of all that trains, and its progress, with those of a checkpoint.
func (w *worker) restore(ctx context.Context, from *checkpoint.Checkpoint) error {
	w.progress, w.saved, w.spare = from.Progress, savePoint{step: from.Progress.Step}, true
	if w.sampler != nil && !w.start.RowsChanged() { // or the samples might not fit the program
		if err := w.sampler.Restore(from); err != nil {
			return err
		}
	}
	return w.initial.Restore(ctx, w.runner, from, w.plan.Graphs.Saved(false))
}
