package train

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// An 8-bit slot of the optimizer's state is two tensors.
const (
	codesSuffix  = ".codes"
	scalesSuffix = ".scales"
)

func (j *job) folder() checkpoint.Folder {
	return checkpoint.Folder{Disk: j.options.disk, Dir: j.config.OutputDir}
}

// trainingPieces visits the pieces that train, with their indices in the optimizer.
func (j *job) trainingPieces(visit func(p *nn.Param, piece nn.Piece, index int)) {
	index := 0
	for _, p := range j.model.Params.All() {
		for _, piece := range p.Pieces() {
			if piece.Trains {
				visit(p, piece, index)
				index++
			}
		}
	}
}

// slots names the variables of the optimizer's state for its parameter i, in their order.
func (j *job) slots(i int) []string {
	kinds := []string{"exp_avg", "exp_avg_sq"}
	if j.config.Optimizer == config.SGD {
		kinds = []string{"momentum_buffer"}
	}
	var names []string
	for state := j.graphs.optimizer.StateOf(i); len(state) > 0; kinds = kinds[1:] {
		if state[0].DType() == tensor.Uint8 {
			names, state = append(names, kinds[0]+codesSuffix, kinds[0]+scalesSuffix), state[2:]
		} else {
			names, state = append(names, kinds[0]), state[1:]
		}
	}
	return names
}

func (j *job) slotsInUse() []string {
	used := map[string]bool{}
	j.trainingPieces(func(_ *nn.Param, _ nn.Piece, i int) {
		for _, slot := range j.slots(i) {
			used[slot] = true
		}
	})
	return slices.Sorted(maps.Keys(used))
}

// checkpointed says where each variable that a checkpoint holds belongs in it.
func (j *job) checkpointed(weightsOnly bool) (variables []checkpoint.Variable) {
	optimizer := j.graphs.optimizer
	j.trainingPieces(func(p *nn.Param, piece nn.Piece, i int) {
		variables = append(variables, placeLike(p, piece, piece.Variable, checkpoint.WeightName(p.Name()), false))
		for k, slot := range j.slots(i) {
			if !weightsOnly {
				name, scales := checkpoint.StateName(slot, p.Name()), strings.HasSuffix(slot, scalesSuffix)
				variables = append(variables, placeLike(p, piece, optimizer.StateOf(i)[k], name, scales))
			}
		}
	})
	if weightsOnly {
		return variables
	}
	return append(variables,
		checkpoint.Variable{Variable: optimizer.Steps(), Tensor: checkpoint.StepsName, Rows: []graph.Range{{End: 1}}})
}

// placeLike places a variable that has the rows of a piece of p, and its columns too unless it holds scales.
func placeLike(p *nn.Param, piece nn.Piece, v *graph.Variable, name string, scales bool) checkpoint.Variable {
	placed := checkpoint.Variable{Variable: v, Tensor: name, Whole: p.Shape(), Rows: piece.Rows, Offset: piece.Offset[1:]}
	if !scales {
		return placed
	}
	// Where pieces lie side by side, each starts a block of its own.
	placed.Whole[1], placed.Offset = 0, []int{0}
	for _, other := range p.Pieces() {
		if other.Trains && other.Rows[0] == piece.Rows[0] {
			blocks := (other.Variable.Shape()[1] + tensor.BlockSize - 1) / tensor.BlockSize
			placed.Whole[1] += blocks
			if other.Offset[1] < piece.Offset[1] {
				placed.Offset[0] += blocks
			}
		}
	}
	return placed
}

// checkpointBytes is about how much a checkpoint takes.
func (j *job) checkpointBytes() (total int64) {
	for _, v := range j.checkpointed(j.config.SaveOnlyModel) {
		total += int64(v.Shape().Len()) * int64(v.DType().Size())
	}
	return total
}

// checkpointIsDue reports whether the schedule has a checkpoint after the latest step.
func (w *worker) checkpointIsDue() bool {
	done, interval := w.progress.Step, w.steps.Save
	return interval > 0 && (done%interval == 0 || w.atEnd()) || done == 1 && w.config.SaveFirstStep
}

// A savePoint is a state of the run that is on the disk.
type savePoint struct {
	step        int
	weightsOnly bool
}

// checkpointIfDue saves the run if the schedule or a request says so, and then removes old checkpoints.
func (w *worker) checkpointIfDue(log observer) error {
	done, asked := w.progress.Step, w.requests&(saveRequest|stopRequest) != 0
	w.requests &^= saveRequest
	point := savePoint{step: done, weightsOnly: w.config.SaveOnlyModel && !asked}
	if w.saved == point || w.saved == (savePoint{step: done}) || !asked && !w.checkpointIsDue() {
		return nil
	}
	state := checkpoint.State{
		Identity: w.outset.identity, Base: w.outset.base, Progress: log.complete(w.progress),
		WeightsOnly: point.weightsOnly,
	}
	folder := w.folder()
	err := folder.Save(w.rank, checkpoint.Snapshot{
		State: state, Files: func() (map[string][]byte, error) { return w.checkpointFiles(log) },
		Variables: w.checkpointed(state.WeightsOnly), Storage: w.runner, Mesh: w.mesh, Layouts: w.graphs.layouts,
	})
	w.saved = point
	if err != nil || w.rank.ID() != 0 {
		return err
	}
	if limit := w.config.SaveTotalLimit; limit > 0 {
		if err := folder.Prune(limit); err != nil {
			w.options.Warning(fmt.Sprint("an old checkpoint could not be removed: ", err))
		}
	}
	w.options.Checkpoint(Checkpoint{Step: done, Dir: folder.Path(done)})
	return nil
}

// checkpointFiles returns the files that make a checkpoint a model or an adapter, and the log so far.
func (w *worker) checkpointFiles(log observer) (map[string][]byte, error) {
	files, err := w.description(tensor.Float32)
	if err == nil {
		files[stateFile], err = log.state()
	}
	return files, err
}

// restore replaces the rank's part of all that trains, and its progress, with those of a checkpoint.
func (w *worker) restore(ctx context.Context, from *checkpoint.Checkpoint) error {
	w.progress, w.saved = from.Progress, savePoint{step: from.Progress.Step}
	return inParallel(ctx, w.options.Threads, w.checkpointed(false), func(v checkpoint.Variable) error {
		return from.Restore(w.runner, v)
	})
}
