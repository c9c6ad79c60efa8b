package record

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/durable"
)

// The logs in output_dir. A checkpoint has a StateFile too.
const (
	MetricsFile = "metrics.jsonl"
	StateFile   = "trainer_state.json"
	ReportFile  = "report.html"
)

// number is a float that is written as null when it is not finite, since JSON has no way to spell that.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	if !arith.IsFinite(float64(n)) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// stepEntry is the only kind of entry with the key "loss", by which readers tell training lines from others.
type stepEntry struct {
	Step            int               `json:"step"`
	Loss            number            `json:"loss"`
	GradNorm        number            `json:"grad_norm"`
	LearningRate    float64           `json:"learning_rate"`
	Epoch           float64           `json:"epoch"`
	TokensPerSecond float64           `json:"tokens_per_second"`
	MemoryBytes     int64             `json:"memory_bytes"`
	DevicePeakBytes int64             `json:"device_peak_bytes,omitzero"`
	Skipped         bool              `json:"skipped,omitzero"`
	Others          map[string]number `json:",embed"`
}

func newStepEntry(m Metrics) stepEntry {
	entry := stepEntry{
		Step: m.Step, Loss: number(m.Loss), GradNorm: number(m.GradNorm), LearningRate: m.LearningRate, Epoch: m.Epoch,
		TokensPerSecond: m.TokensPerSecond, MemoryBytes: m.MemoryBytes, DevicePeakBytes: m.DevicePeakBytes,
		Skipped: m.Skipped, Others: map[string]number{},
	}
	for name, value := range m.Measures {
		entry.Others[name] = number(value)
	}
	return entry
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
	Epoch              float64          `json:"epoch"`
	EvalSteps          int              `json:"eval_steps"`
	GlobalStep         int              `json:"global_step"`
	LogHistory         []jsontext.Value `json:"log_history"`
	LoggingSteps       int              `json:"logging_steps"`
	MaxSteps           int              `json:"max_steps"`
	NumInputTokensSeen int64            `json:"num_input_tokens_seen"`
	NumTrainEpochs     int              `json:"num_train_epochs"`
	SaveSteps          int              `json:"save_steps"`
	TotalFLOs          float64          `json:"total_flos"`
	TrainBatchSize     int              `json:"train_batch_size"`
}

func (s trainerState) encode() ([]byte, error) {
	text, err := json.Marshal(s, jsontext.WithIndent("  "))
	return append(text, '\n'), err
}

// A logFile grows at its end. It is unbuffered, so that a reader can follow it.
type logFile struct {
	io.Writer
	file durable.File
}

// createLogFile replaces any old file in one move, so a reader never finds it missing.
func createLogFile(disk durable.Disk, path string, start sizedReader) (*logFile, error) {
	if err := durable.Replace(disk, path, start); err != nil {
		return nil, err
	}
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	return &logFile{io.NewOffsetWriter(file, start.Size()), file}, nil
}

type sizedReader interface {
	io.Reader
	Size() int64
}

// close makes the file durable. It does nothing for nil.
func (f *logFile) close() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.file.Sync(), f.file.Close())
}

// logFiles writes each entry to MetricsFile as it comes, and all of them to StateFile at the end.
type logFiles struct {
	disk    durable.Disk
	dir     string
	metrics *logFile
	history []jsontext.Value
}

// createLogFiles starts the logs anew with the entries of a checkpoint, if any. Those of the steps after it, which will
// be made again, are dropped.
func createLogFiles(disk durable.Disk, dir string, earlier []jsontext.Value) (*logFiles, error) {
	var lines []byte
	for i := range earlier {
		_ = earlier[i].Compact() // it was decoded as JSON
		lines = append(append(lines, earlier[i]...), '\n')
	}
	if err := disk.Remove(filepath.Join(dir, StateFile)); err != nil {
		return nil, err
	}
	metrics, err := createLogFile(disk, filepath.Join(dir, MetricsFile), bytes.NewReader(lines))
	if err != nil {
		return nil, err
	}
	return &logFiles{disk: disk, dir: dir, metrics: metrics, history: earlier}, nil
}

// append writes a whole line at once.
func (f *logFiles) append(entry any) error {
	line, err := json.Marshal(entry, json.Deterministic(true))
	if err != nil {
		return err
	}
	f.history = append(f.history, line)
	_, err = f.metrics.Write(append(line, '\n'))
	return err
}

// close makes both files whole and durable.
func (f *logFiles) close(state trainerState, summary summaryEntry) error {
	if err := f.metrics.close(); err != nil {
		return err
	}
	last, err := json.Marshal(summary)
	if err != nil {
		return err
	}
	state.LogHistory = append(state.LogHistory, last)
	text, err := state.encode()
	if err != nil {
		return err
	}
	return durable.Replace(f.disk, filepath.Join(f.dir, StateFile), bytes.NewReader(text))
}
