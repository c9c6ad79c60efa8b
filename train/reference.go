package train

import (
	"context"
	"fmt"

	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// readReference takes in the scores that a checkpoint holds.
func readReference(from *checkpoint.Checkpoint, into *loss.Reference) error {
	encoded, err := from.ReadFile(loss.ReferenceFile)
	if err != nil {
		return err
	}
	scores, err := loss.DecodeScores(encoded)
	if err != nil {
		return fmt.Errorf("%s in %s: %w", loss.ReferenceFile, from.Dir, err)
	}
	into.Add(scores)
	return nil
}

// scoreReference scores all that is left of the run. The weights are those that the run started from, even if it is resumed,
// so a run that has gained steps or rows gets their scores from the same reference as the rest.
func (w *worker) scoreReference(ctx context.Context) error {
	if !w.steps.NeedsReference() {
		return nil
	}
	first := 0
	if from := w.start.From; from != nil {
		first = max(0, from.Progress.Step-from.Progress.FailedInARow-1) // the final weights are tried on an earlier step
	}
	spans := []step.Span{{Fixed: w.plan.Fixed(), First: first, End: max(first+1, w.plan.Steps.Total)}}
	for _, set := range w.plan.Evaluation {
		spans = append(spans, step.Span{Fixed: set, End: set.Steps})
	}
	wanted, cancel := w.options.Control.untilStopped(ctx)
	defer cancel()
	stop := func() bool { return wanted.Err() != nil }
	return w.steps.ScoreReference(ctx, spans, stop, func(done, total int) { tell(w.options.Reference, Progress{done, total}) })
}
