// Package record turns the events of a run into its logs, its report and TensorBoard's events.
package record

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/page"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/internal/run/task"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// A Step is the event of one update.
type Step struct {
	step.Result
	Number int // the first is 1
	Rate   float64
	Size   dataset.Counts
	Took   time.Duration
}

// Metrics describes one or more steps. Package train documents each field.
type Metrics struct {
	Step                                                 int
	Epoch, Loss, GradNorm, LearningRate, TokensPerSecond float64
	MemoryBytes, DevicePeakBytes                         int64
	Skipped                                              bool
	Measures                                             map[string]float64
}

// A Recorder keeps the records of a run. Only rank 0 has one: a nil Recorder takes every event, and records nothing.
type Recorder struct {
	// OnStep is told of each step, and OnLine of each line that the log gets for some steps.
	OnStep, OnLine func(Metrics)

	plan   *plan.Plan
	files  *logFiles
	charts *charts
	start  time.Time // as if the run had never been interrupted

	completions     *logFile   // nil without log_completions
	sheet           task.Sheet // nil unless evaluations generate answers
	sinceLog, whole checkpoint.Totals
	unlogged        *Metrics // the latest step, unless the log has it
}

// New starts the logs, or goes on with those of a checkpoint unless that is nil.
func New(p *plan.Plan, memory plan.Memory, from *checkpoint.Checkpoint) (r *Recorder, err error) {
	r = &Recorder{plan: p, start: time.Now()}
	var earlier trainerState
	if from != nil {
		r.sinceLog, r.whole = from.Progress.SinceLog, from.Progress.Whole
		r.start = r.start.Add(-Runtime(from.Progress))
		earlier, err = readState(from)
		if err != nil {
			return nil, err
		}
	}
	r.files, err = createLogFiles(p.Site.Disk, p.Config.OutputDir, earlier.LogHistory)
	if err != nil {
		return nil, err
	}
	if p.Config.Objective.GRPO.LogCompletions {
		r.completions, err = openCompletions(p.Site.Disk, p.Config.OutputDir, from)
		if err != nil {
			return nil, errors.Join(err, r.files.metrics.close())
		}
	}
	r.charts = newCharts(p, memory)
	if err := r.openAnswers(from); err != nil {
		return nil, errors.Join(err, r.files.metrics.close(), r.completions.close())
	}
	for _, line := range r.files.history {
		r.charts.add(line)
	}
	r.show(page.Training)
	return r, nil
}

func (r *Recorder) show(state page.State) { r.charts.update(state, r.whole, time.Since(r.start)) }

func (r *Recorder) log(entry any) error {
	if err := r.files.append(entry); err != nil {
		return err
	}
	r.charts.add(r.files.history[len(r.files.history)-1])
	r.show(page.Training)
	return nil
}

// Step records a step. One that was skipped gets a line of its own at once, so that no mean can hide it.
func (r *Recorder) Step(s Step) error {
	if r == nil {
		return nil
	}
	if load := s.Tables[loss.ExpertLoad]; load != nil && !s.Skipped() && slices.Max(load.Float32s()) > 0 {
		s.Others[imbalanceKey] = imbalance(load)
		r.charts.run.Experts.Add(s.Number, s.Size.Tokens, load.Float32s())
	}
	s.addTo(&r.whole)
	s.addTo(&r.sinceLog)
	s.addMeasures(&r.sinceLog)
	resident, _ := host.ResidentMemory()
	m := Metrics{
		Step: s.Number, Epoch: r.plan.Training.EpochAfter(s.Number - 1), Loss: s.Loss, GradNorm: s.GradNorm,
		LearningRate: s.Rate, TokensPerSecond: perSecond(int64(s.Size.Tokens), s.Took.Seconds()),
		MemoryBytes: resident.Current, DevicePeakBytes: r.plan.Device.PeakMemory(), Skipped: s.Skipped(),
	}
	if len(s.Others) > 0 {
		m.Measures = s.Others
	}
	r.unlogged = new(m)
	m.Measures = maps.Clone(m.Measures) // a callback may keep it or change it
	r.OnStep(m)

	if m.Skipped {
		r.plan.Site.Warning(fmt.Sprintf("step %d was skipped: its loss is %.4g and its gradient's norm is %.4g",
			m.Step, m.Loss, m.GradNorm))
	} else if steps := r.plan.Steps; m.Step%steps.Logging != 0 && m.Step != steps.Total {
		r.show(page.Training)
		return nil
	}
	return r.Flush()
}

// imbalanceKey is the one number that a line of the log has for the load on the experts.
const imbalanceKey = "expert_imbalance"

// imbalance returns how many times an even share a layer's busiest expert gets, as a mean over the layers.
func imbalance(load *tensor.Tensor) (mean float64) {
	layers, experts := load.Shape()[0], load.Shape()[1]
	for layer := range slices.Chunk(load.Float32s(), experts) {
		total := 0.0
		for _, share := range layer {
			total += float64(share)
		}
		mean += float64(slices.Max(layer)) * float64(experts) / total / float64(layers)
	}
	return mean
}

func (s Step) addTo(t *checkpoint.Totals) {
	t.Steps++
	t.Rows += int64(s.Size.Rows)
	t.Tokens += int64(s.Size.Tokens)
	t.Seconds += s.Took.Seconds()
	if s.Skipped() {
		t.Skipped++
	} else {
		t.Loss += s.Loss
	}
}

// addMeasures leaves out those that are not finite, which a checkpoint could not hold.
func (s Step) addMeasures(t *checkpoint.Totals) {
	for name, value := range s.Others {
		if s.Skipped() || !arith.IsFinite(value) {
			continue
		}
		if t.Measures == nil {
			t.Measures = map[string]checkpoint.Measure{}
		}
		t.Measures[name] = checkpoint.Measure{Sum: t.Measures[name].Sum + value, Steps: t.Measures[name].Steps + 1}
	}
}

// Flush writes the line that ends with the latest step, unless the log has it.
func (r *Recorder) Flush() error {
	if r == nil || r.unlogged == nil {
		return nil
	}
	m := *r.unlogged
	r.unlogged = nil
	m.TokensPerSecond = perSecond(r.sinceLog.Tokens, r.sinceLog.Seconds)
	if !m.Skipped {
		m.Loss = MeanLoss(r.sinceLog)
		if len(r.sinceLog.Measures) > 0 {
			m.Measures = map[string]float64{}
		}
		for name, measure := range r.sinceLog.Measures {
			m.Measures[name] = measure.Sum / float64(measure.Steps)
		}
		r.sinceLog = checkpoint.Totals{}
	}
	if err := r.log(newStepEntry(m)); err != nil {
		return err
	}
	r.OnLine(m)
	return nil
}

// Evaluation records measures after that many steps. Their names lack the prefix that the log gives them.
func (r *Recorder) Evaluation(done int, measures map[string]float64, took time.Duration) error {
	if r == nil {
		return nil
	}
	if total := measures[objective.Loss]; !arith.IsFinite(total) {
		r.plan.Site.Warning(fmt.Sprintf("the evaluation loss at step %d is %v", done, total))
	}
	entry := map[string]any{"step": done, "epoch": r.plan.Training.EpochAfter(done - 1), "eval_runtime": took.Seconds()}
	for name, value := range measures {
		entry["eval_"+name] = number(value)
	}
	return r.log(entry)
}

// Complete adds the totals so far to a rank's progress.
func (r *Recorder) Complete(p checkpoint.Progress) checkpoint.Progress {
	if r != nil {
		p.Whole, p.SinceLog, p.Runtime = r.whole, r.sinceLog, time.Since(r.start).Seconds()
	}
	return p
}

// State returns the log so far, as the content of a StateFile.
func (r *Recorder) State() ([]byte, error) { return r.trainerState().encode() }

func (r *Recorder) trainerState() trainerState {
	p, whole := r.plan, r.whole
	return trainerState{
		Epoch: p.Training.EpochAfter(whole.Steps - 1), GlobalStep: whole.Steps, MaxSteps: p.Steps.Total,
		LoggingSteps: p.Steps.Logging, EvalSteps: p.Steps.Eval, SaveSteps: p.Steps.Save,
		NumTrainEpochs: arith.CeilDiv(p.Steps.Total, p.Steps.PerEpoch), TrainBatchSize: p.Config.MicroBatchSize,
		NumInputTokensSeen: whole.Tokens, LogHistory: r.files.history,
		TotalFLOs: p.FLOPs() * float64(whole.Tokens) / float64(p.Training.Volume().Tokens),
	}
}

// Close completes the logs with the steps that were done, whether or not the run has finished.
func (r *Recorder) Close(runtime float64, finished bool) error {
	if finished {
		r.show(page.Finished)
	} else {
		r.show(page.Stopped)
	}
	state, whole := r.trainerState(), r.whole
	err := r.files.close(state, summaryEntry{
		Step: whole.Steps, Epoch: state.Epoch, Loss: number(MeanLoss(whole)), SkippedSteps: whole.Skipped,
		Runtime: runtime, TotalFLOs: state.TotalFLOs,
		SamplesPerSecond: perSecond(whole.Rows, runtime), StepsPerSecond: perSecond(int64(whole.Steps), runtime),
	})
	return errors.Join(err, r.completions.close())
}

// MeanLoss returns the mean loss of the steps that were not skipped.
func MeanLoss(t checkpoint.Totals) float64 { return t.Loss / float64(t.Steps-t.Skipped) }

// Runtime returns the time that a run has taken, over all its starts.
func Runtime(p checkpoint.Progress) time.Duration {
	return time.Duration(p.Runtime * float64(time.Second))
}

// perSecond is finite even where the clock is too coarse to see the time pass.
func perSecond(count int64, seconds float64) float64 { return float64(count) / max(seconds, 1e-6) }
