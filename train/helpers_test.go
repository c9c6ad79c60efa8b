package train

import (
	"bytes"
	"encoding/json/v2"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/tensor"
)

// settings is a config, or any other JSON object.
type settings map[string]any

func (s settings) with(changes settings) settings {
	merged := maps.Clone(s)
	maps.Copy(merged, changes)
	return merged
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// writeJSON writes each value as a line of a new file, whose path it returns.
func writeJSON[T any](t testing.TB, name string, values ...T) string {
	t.Helper()
	var text []byte
	for _, value := range values {
		text = append(append(text, must(json.Marshal(value))...), '\n')
	}
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, text, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func readJSON[T any](t *testing.T, path ...string) (value T) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(path...))), &value, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	return value
}

// row returns a row of that many tokens, of which the last few bear loss.
func row(tokens, labelled int) settings {
	ids, labels := make([]int, tokens), make([]int, tokens)
	for i := range ids {
		ids[i], labels[i] = (7*i+tokens)%31, -100
		if i >= tokens-labelled {
			labels[i] = ids[i]
		}
	}
	return settings{"input_ids": ids, "labels": labels}
}

func dataOf(t testing.TB, rows ...settings) []settings {
	return []settings{{"path": writeJSON(t, "rows.jsonl", rows...)}}
}

// configure returns the config that writeConfig writes.
func configure(t testing.TB, changes settings) *Config {
	t.Helper()
	cfg, err := LoadConfig(writeConfig(t, changes), nil)
	check(t, err)
	return cfg
}

// writeConfig returns the path of a config that trains the tiny Llama on its rows in file order, but for the changes.
func writeConfig(t testing.TB, changes settings) string {
	t.Helper()
	return writeJSON(t, "config.yml", settings{
		"base_model": "testdata/llama/base", "datasets": []settings{{"path": "testdata/rows.jsonl"}},
		"output_dir": filepath.Join(t.TempDir(), "out"), "shuffle_merged_datasets": false, "curriculum_sampling": true,
		"learning_rate": 0.01, "lr_scheduler": "constant", "logging_steps": 1, "bf16": false, "device": "cpu",
	}.with(changes))
}

// outcome is all that a run reported.
type outcome struct {
	dir         string
	forecast    Forecast
	starts      int
	logs        []Metrics
	evaluations []Evaluation
	remarks     string // notices and warnings
	summary     Summary
	err         error
}

func attempt(t *testing.T, threads int, changes settings) *outcome {
	t.Helper()
	return attemptOn(t, 1, threads, changes)
}

func attemptOn(t *testing.T, ranks, threads int, changes settings) *outcome {
	t.Helper()
	return attemptWith(t, Options{Ranks: ranks, Threads: threads}, changes)
}

// attemptWith replaces every callback but Step.
func attemptWith(t *testing.T, options Options, changes settings) *outcome {
	t.Helper()
	return attemptOnDisk(t, durable.OS{}, options, changes)
}

func attemptOnDisk(t *testing.T, disk durable.Disk, options Options, changes settings) *outcome {
	t.Helper()
	cfg := configure(t, changes)
	o := &outcome{dir: cfg.settings.OutputDir}
	remark := func(message string) { o.remarks += message + "\n" }
	options.Callbacks = Callbacks{
		Notice: remark, Warning: remark, Step: options.Step,
		Start:    func(f Forecast) { o.forecast, o.starts = f, o.starts+1 },
		Log:      func(m Metrics) { o.logs = append(o.logs, m) },
		Evaluate: func(e Evaluation) { o.evaluations = append(o.evaluations, e) },
	}
	o.summary, o.err = runOn(t.Context(), cfg, options, disk)
	return o
}

// planned returns the plan of a run on that many ranks.
func planned(t *testing.T, ranks int, changes settings) *plan.Plan {
	t.Helper()
	return must(plan.New(t.Context(), site.Alone(ranks), configure(t, changes).settings, ""))
}

func succeed(t *testing.T, changes settings) *outcome {
	t.Helper()
	return succeedOn(t, 1, changes)
}

func succeedOn(t *testing.T, ranks int, changes settings) *outcome {
	t.Helper()
	o := attemptOn(t, ranks, 1, changes)
	if o.err != nil {
		t.Fatal(o.err)
	}
	return o
}

// entries parses metrics.jsonl.
func entries(t *testing.T, dir string) (list []settings) {
	t.Helper()
	for line := range bytes.Lines(must(os.ReadFile(filepath.Join(dir, record.MetricsFile)))) {
		var entry settings
		if err := json.Unmarshal(line, &entry, json.MatchCaseInsensitiveNames(true)); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		list = append(list, entry)
	}
	return list
}

// trainerState is the part of trainer_state.json that the tests read.
type trainerState struct {
	Epoch              float64    `json:"epoch"`
	GlobalStep         int        `json:"global_step"`
	MaxSteps           int        `json:"max_steps"`
	NumTrainEpochs     int        `json:"num_train_epochs"`
	NumInputTokensSeen int64      `json:"num_input_tokens_seen"`
	LogHistory         []settings `json:"log_history"`
}

// history parses the entries of trainer_state.json.
func history(t *testing.T, dir string) []settings {
	t.Helper()
	return readJSON[trainerState](t, dir, record.StateFile).LogHistory
}

func readWeights(t *testing.T, dir string) map[string]*tensor.Tensor {
	t.Helper()
	if durable.Exists(dir, peft.WeightsFile) {
		dir = filepath.Join(dir, peft.WeightsFile)
	}
	r := must(safetensors.Open(dir))
	weights := map[string]*tensor.Tensor{}
	for _, info := range r.Tensors() {
		weights[info.Name] = tensor.New(info.DType, info.Shape...)
		check(t, r.Read(weights[info.Name].Bytes(), info.Name, info.DType, safetensors.Box{}))
	}
	check(t, r.Close())
	return weights
}

// alterModel returns a copy of the tiny Llama with its weights edited and then stored as dtype.
func alterModel(t *testing.T, dtype tensor.DType, edit func(map[string]*tensor.Tensor)) string {
	t.Helper()
	const base = "testdata/llama/base"
	dir, weights := t.TempDir(), readWeights(t, base)
	edit(weights)
	var infos []safetensors.Info
	for name, w := range weights {
		infos = append(infos, safetensors.Info{Name: name, DType: dtype, Shape: w.Shape()})
	}
	out := must(safetensors.CreateModel(durable.OS{}, dir, infos, 0))
	for name, w := range weights {
		check(t, out.Write(name, w.DType(), w.Bytes()))
	}
	check(t, out.Commit())
	check(t, copyFile(dir, base, "config.json"))
	return dir
}

func copyFile(toDir, fromDir, name string) error {
	return os.WriteFile(filepath.Join(toDir, name), must(os.ReadFile(filepath.Join(fromDir, name))), 0o666)
}

func sameBits(a, b map[string]*tensor.Tensor) bool {
	return maps.EqualFunc(a, b, func(x, y *tensor.Tensor) bool { return bytes.Equal(x.Bytes(), y.Bytes()) })
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*math.Abs(want)) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", words)
	}
	wantWords(t, err.Error(), words...)
}

func wantNoModel(t *testing.T, dir string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(dir, safetensors.ModelFile)); err == nil {
		t.Error("a model was saved")
	}
}

// runWithOwnCache keeps the tests, and the processes that they start, out of the user's cache of tokens.
func runWithOwnCache(m *testing.M) int {
	dir := must(os.MkdirTemp("", "shoal-cache-"))
	defer func() { _ = os.RemoveAll(dir) }() // some systems cannot remove a file that is still mapped
	if err := os.Setenv("XDG_CACHE_HOME", dir); err != nil {
		panic(err)
	}
	return m.Run()
}
