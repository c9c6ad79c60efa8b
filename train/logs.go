package train

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
)

const (
	metricsFile = "metrics.jsonl"
	stateFile   = "trainer_state.json"
)

// number is a float that is written as null when it is not finite, since JSON has no way to spell that.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	if !finite(float64(n)) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// stepEntry is the only kind of entry with the key "loss", by which readers tell training lines from others.
type stepEntry struct {
	Step            int     `json:"step"`
	Loss            number  `json:"loss"`
	GradNorm        number  `json:"grad_norm"`
	LearningRate    float64 `json:"learning_rate"`
	Epoch           float64 `json:"epoch"`
	TokensPerSecond float64 `json:"tokens_per_second"`
	MemoryBytes     int64   `json:"memory_bytes"`
	Skipped         bool    `json:"skipped,omitempty"`
}

func newStepEntry(m Metrics) stepEntry {
	return stepEntry{
		Step: m.Step, Loss: number(m.Loss), GradNorm: number(m.GradNorm), LearningRate: m.LearningRate, Epoch: m.Epoch,
		TokensPerSecond: m.TokensPerSecond, MemoryBytes: m.MemoryBytes, Skipped: m.Skipped,
	}
}

type evaluationEntry struct {
	Step    int     `json:"step"`
	Loss    number  `json:"eval_loss"`
	Runtime float64 `json:"eval_runtime"`
	Epoch   float64 `json:"epoch"`
}

func newEvaluationEntry(e Evaluation) evaluationEntry {
	return evaluationEntry{e.Step, number(e.Loss), e.Runtime.Seconds(), e.Epoch}
}

type summaryEntry struct {
	Step             int     `json:"step"`
	Loss             number  `json:"train_loss"`
	Runtime          float64 `json:"train_runtime"`
	SamplesPerSecond float64 `json:"train_samples_per_second"`
	StepsPerSecond   float64 `json:"train_steps_per_second"`
	TotalFLOs        float64 `json:"total_flos"`
	SkippedSteps     int     `json:"skipped_steps"`
	Epoch            float64 `json:"epoch"`
}

// trainerState has fields of transformers' TrainerState and no others, because that class refuses unknown keys.
type trainerState struct {
	Epoch              float64 `json:"epoch"`
	EvalSteps          int     `json:"eval_steps"`
	GlobalStep         int     `json:"global_step"`
	LogHistory         []any   `json:"log_history"`
	LoggingSteps       int     `json:"logging_steps"`
	MaxSteps           int     `json:"max_steps"`
	NumInputTokensSeen int64   `json:"num_input_tokens_seen"`
	NumTrainEpochs     int     `json:"num_train_epochs"`
	TotalFLOs          float64 `json:"total_flos"`
	TrainBatchSize     int     `json:"train_batch_size"`
}

// logFiles writes each entry to metricsFile as it comes, and all of them to stateFile at the end.
type logFiles struct {
	dir     string
	metrics *os.File
	history []any
}

func createLogFiles(dir string) (*logFiles, error) {
	metrics, err := os.Create(filepath.Join(dir, metricsFile))
	if err != nil {
		return nil, err
	}
	return &logFiles{dir: dir, metrics: metrics}, nil
}

// append writes a whole line at once and unbuffered, so that a reader can follow the file.
func (f *logFiles) append(entry any) error {
	f.history = append(f.history, entry)
	return json.NewEncoder(f.metrics).Encode(entry)
}

func (f *logFiles) writeState(state trainerState, summary summaryEntry) error {
	f.history = append(f.history, summary)
	state.LogHistory = f.history
	text, err := json.MarshalIndent(state, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(f.dir, stateFile), bytes.NewReader(append(text, '\n')))
}

func (f *logFiles) close() error { return f.metrics.Close() }
