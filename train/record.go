package train

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/run/page"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// A recorder turns the results of steps into log entries and callbacks. A run has only one.
type recorder struct {
	job      *job
	forecast Forecast
	files    *logFiles
	views    *views
	start    time.Time // as if the run had never been interrupted

	sinceLog, whole totals
	unlogged        *Metrics // the latest step, unless the log has it
}

// totals adds up some steps.
type totals checkpoint.Totals

func (t *totals) add(r stepResult) {
	t.Steps++
	t.Rows += int64(r.size.Rows)
	t.Tokens += int64(r.size.Tokens)
	t.Seconds += r.took.Seconds()
	if r.skipped() {
		t.Skipped++
	} else {
		t.Loss += r.loss
	}
}

func (t totals) meanLoss() float64 { return t.Loss / float64(t.Steps-t.Skipped) }

// newRecorder starts the logs, or goes on with those of a checkpoint unless that is nil.
func newRecorder(j *job, forecast Forecast, from *checkpoint.Checkpoint) (r *recorder, err error) {
	r = &recorder{job: j, forecast: forecast, start: time.Now()}
	var earlier trainerState
	if from != nil {
		r.sinceLog, r.whole = totals(from.Progress.SinceLog), totals(from.Progress.Whole)
		r.start = r.start.Add(-duration(from.Progress.Runtime))
		text, err := from.ReadFile(stateFile)
		if err == nil {
			err = json.Unmarshal(text, &earlier)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the log of %s: %w", from.Dir, err)
		}
	}
	r.files, err = createLogFiles(j.options.disk, j.config.OutputDir, earlier.LogHistory)
	if err != nil {
		return nil, err
	}
	r.views = newViews(j, forecast)
	for _, line := range r.files.history {
		r.views.add(line)
	}
	r.show(page.Training)
	return r, nil
}

func (r *recorder) show(state page.State) { r.views.update(state, r.whole, time.Since(r.start)) }

func (r *recorder) log(entry any) error {
	if err := r.files.append(entry); err != nil {
		return err
	}
	r.views.add(r.files.history[len(r.files.history)-1])
	r.show(page.Training)
	return nil
}

// step records a step. One that was skipped gets a line of its own at once, so that no mean can hide it.
func (r *recorder) step(result stepResult) error {
	r.whole.add(result)
	r.sinceLog.add(result)
	resident, _ := host.ResidentMemory()
	m := Metrics{
		Step: result.step, Epoch: result.epoch, Loss: result.loss, GradNorm: result.norm, LearningRate: result.rate,
		TokensPerSecond: perSecond(int64(result.size.Tokens), result.took.Seconds()), MemoryBytes: resident.Current,
		DevicePeakBytes: r.job.device.PeakMemory(), Skipped: result.skipped(),
	}
	r.job.options.Step(m)
	r.unlogged = &m

	if m.Skipped {
		r.job.options.Warning(fmt.Sprintf("step %d was skipped: its loss is %.4g and its gradient's norm is %.4g",
			m.Step, m.Loss, m.GradNorm))
	} else if steps := r.job.steps; m.Step%steps.Logging != 0 && m.Step != steps.Total {
		r.show(page.Training)
		return nil
	}
	return r.logLatest()
}

func (r *recorder) lastStep() error {
	if r.unlogged == nil {
		return nil
	}
	return r.logLatest()
}

// logLatest writes the line that ends with the latest step.
func (r *recorder) logLatest() error {
	m := *r.unlogged
	r.unlogged, m.TokensPerSecond = nil, perSecond(r.sinceLog.Tokens, r.sinceLog.Seconds)
	if !m.Skipped {
		m.Loss, r.sinceLog = r.sinceLog.meanLoss(), totals{}
	}
	if err := r.log(newStepEntry(m)); err != nil {
		return err
	}
	r.job.options.Log(m)
	return nil
}

func (r *recorder) evaluation(e Evaluation) error {
	if !finite(e.Loss) {
		r.job.options.Warning(fmt.Sprintf("the evaluation loss at step %d is %v", e.Step, e.Loss))
	}
	if err := r.log(newEvaluationEntry(e)); err != nil {
		return err
	}
	r.job.options.Evaluate(e)
	return nil
}

func (r *recorder) complete(p checkpoint.Progress) checkpoint.Progress {
	p.Whole, p.SinceLog = checkpoint.Totals(r.whole), checkpoint.Totals(r.sinceLog)
	p.Runtime = time.Since(r.start).Seconds()
	return p
}

func (r *recorder) state() ([]byte, error) { return r.trainerState().encode() }

func (r *recorder) trainerState() trainerState {
	j, whole := r.job, r.whole
	return trainerState{
		Epoch: j.batches.EpochAfter(whole.Steps - 1), GlobalStep: whole.Steps, MaxSteps: j.steps.Total,
		LoggingSteps: j.steps.Logging, EvalSteps: j.steps.Eval, SaveSteps: j.steps.Save,
		NumTrainEpochs: (j.steps.Total-1)/j.steps.PerEpoch + 1, TrainBatchSize: j.config.MicroBatchSize,
		NumInputTokensSeen: whole.Tokens, LogHistory: r.files.history,
		TotalFLOs: r.forecast.FLOPs * float64(whole.Tokens) / float64(r.forecast.Tokens),
	}
}

// close completes the log files with the steps that were done, be they all or not.
func (r *recorder) close(runtime float64, finished bool) error {
	if finished {
		r.show(page.Finished)
	} else {
		r.show(page.Stopped)
	}
	state, whole := r.trainerState(), r.whole
	return r.files.close(state, summaryEntry{
		Step: whole.Steps, Epoch: state.Epoch, Loss: number(whole.meanLoss()), SkippedSteps: whole.Skipped,
		Runtime: runtime, TotalFLOs: state.TotalFLOs,
		SamplesPerSecond: perSecond(whole.Rows, runtime), StepsPerSecond: perSecond(int64(whole.Steps), runtime),
	})
}

func (j *job) summary(p checkpoint.Progress) Summary {
	return Summary{
		Steps: p.Whole.Steps, SkippedSteps: p.Whole.Skipped, Tokens: p.Whole.Tokens, Loss: totals(p.Whole).meanLoss(),
		Runtime: duration(p.Runtime), OutputDir: j.config.OutputDir,
	}
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// perSecond is finite even where the clock is too coarse to see the time pass.
func perSecond(count int64, seconds float64) float64 { return float64(count) / max(seconds, 1e-6) }
