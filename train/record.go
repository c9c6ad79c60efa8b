package train

import (
	"errors"
	"fmt"
	"time"

	"github.com/shoal/shoal/internal/host"
)

// A recorder turns the results of steps into log entries and callbacks. A run has only one.
type recorder struct {
	job      *job
	forecast Forecast
	files    *logFiles
	start    time.Time

	sinceLog, whole totals
	epoch           float64
}

// totals adds up some steps.
type totals struct {
	steps, skipped int
	loss           float64 // over the steps that were not skipped
	rows, tokens   int64
	took           time.Duration
}

func (t *totals) add(r stepResult) {
	t.steps++
	t.rows += int64(r.size.Rows)
	t.tokens += int64(r.size.Tokens)
	t.took += r.took
	if r.skipped() {
		t.skipped++
	} else {
		t.loss += r.loss
	}
}

func (t totals) meanLoss() float64 { return t.loss / float64(t.steps-t.skipped) }

func newRecorder(j *job, forecast Forecast) (*recorder, error) {
	files, err := createLogFiles(j.config.OutputDir)
	if err != nil {
		return nil, err
	}
	return &recorder{job: j, forecast: forecast, files: files, start: time.Now()}, nil
}

// step records a step. One that was skipped gets a line of its own at once, so that no mean can hide it.
func (r *recorder) step(result stepResult) error {
	r.whole.add(result)
	r.sinceLog.add(result)
	r.epoch = result.epoch
	r.job.options.Step(result.step)

	m := Metrics{
		Step: result.step, Epoch: result.epoch, Loss: result.loss, GradNorm: result.norm, LearningRate: result.rate,
		TokensPerSecond: perSecond(r.sinceLog.tokens, r.sinceLog.took), Skipped: result.skipped(),
	}
	switch steps := r.job.steps; {
	case m.Skipped:
		r.job.options.Warning(fmt.Sprintf("step %d was skipped: its loss is %.4g and its gradient's norm is %.4g",
			m.Step, m.Loss, m.GradNorm))
	case m.Step%steps.Logging == 0 || m.Step == steps.Total:
		m.Loss, r.sinceLog = r.sinceLog.meanLoss(), totals{}
	default:
		return nil
	}
	resident, _ := host.ResidentMemory()
	m.MemoryBytes = resident.Current
	if err := r.files.append(newStepEntry(m)); err != nil {
		return err
	}
	r.job.options.Log(m)
	return nil
}

func (r *recorder) evaluation(e Evaluation) error {
	if !finite(e.Loss) {
		r.job.options.Warning(fmt.Sprintf("the evaluation loss at step %d is %v", e.Step, e.Loss))
	}
	if err := r.files.append(newEvaluationEntry(e)); err != nil {
		return err
	}
	r.job.options.Evaluate(e)
	return nil
}

// finish completes the log files with the steps that were done, be they all or not.
func (r *recorder) finish() (Summary, error) {
	j, whole, runtime := r.job, r.whole, time.Since(r.start)
	flops := r.forecast.FLOPs * float64(whole.tokens) / float64(r.forecast.Tokens)
	state := trainerState{
		Epoch: r.epoch, GlobalStep: whole.steps, MaxSteps: j.steps.Total,
		LoggingSteps: j.steps.Logging, EvalSteps: j.steps.Eval,
		NumTrainEpochs: (j.steps.Total-1)/j.steps.PerEpoch + 1, TrainBatchSize: j.config.MicroBatchSize,
		NumInputTokensSeen: whole.tokens, TotalFLOs: flops,
	}
	err := r.files.writeState(state, summaryEntry{
		Step: whole.steps, Epoch: r.epoch, Loss: number(whole.meanLoss()), SkippedSteps: whole.skipped,
		Runtime: runtime.Seconds(), TotalFLOs: flops,
		SamplesPerSecond: perSecond(whole.rows, runtime), StepsPerSecond: perSecond(int64(whole.steps), runtime),
	})
	return Summary{
		Steps: whole.steps, SkippedSteps: whole.skipped, Tokens: whole.tokens, Loss: whole.meanLoss(),
		Runtime: runtime, OutputDir: j.config.OutputDir,
	}, errors.Join(err, r.files.close())
}

// perSecond is finite even where the clock is too coarse to see the time pass.
func perSecond(count int64, took time.Duration) float64 {
	return float64(count) / max(took, time.Microsecond).Seconds()
}
