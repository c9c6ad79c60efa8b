package train

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/tensorboard"
	"github.com/shoal/shoal/internal/run/page"
)

const (
	reportFile = "report.html"
	// reportInterval keeps rewriting the report from slowing a run of short steps.
	reportInterval = 2 * time.Second

	eventsDir                  = "runs"
	eventsPrefix, eventsSuffix = "events.out.tfevents.", ".shoal"
)

// views are the log as people look at it: the report, and TensorBoard's events. They are made from the log's lines, so a
// resumed run shows its past too. Nothing is lost with them, so a failure only warns.
type views struct {
	job    *job
	run    page.Run
	events io.WriteCloser // nil without use_tensorboard, or after a failure
	warned bool
}

func newViews(j *job, f Forecast) *views {
	m := f.Memory
	v := &views{job: j, run: page.Run{
		Model: config.Redact(f.Model), State: page.Training, Steps: f.Steps, Settings: j.config.Resolved(),
		Setup: fmt.Sprintf("%s of %s parameters train, in %s · ranks: %d (%s)",
			units.Count(f.TrainableParameters), units.Count(f.Parameters), f.Precision, f.Ranks, f.Kernels),
		Memory: []page.Share{
			{Name: "Weights", Bytes: m.Weights}, {Name: "Optimizer state", Bytes: m.Optimizer},
			{Name: "Gradients, activations and workspace", Bytes: m.Gradients + m.Workspace},
			{Name: "Data", Bytes: m.Data}, {Name: "Process", Bytes: m.Process},
		},
	}}
	if j.config.UseTensorBoard {
		v.checkEvents(v.openEvents())
	}
	return v
}

// openEvents replaces any earlier file of shoal's, as the log itself is replaced.
func (v *views) openEvents() error {
	dir, now := filepath.Join(v.job.config.OutputDir, eventsDir), time.Now()
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, eventsPrefix) && strings.HasSuffix(name, eventsSuffix) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s%d.%09d%s", eventsPrefix, now.Unix(), now.Nanosecond(), eventsSuffix)
	file, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	var settings strings.Builder
	for _, s := range v.run.Settings {
		fmt.Fprintf(&settings, "%s: %s\n", s.Key, s.Value)
	}
	v.events = file
	_, err = file.Write(append(tensorboard.Header(now), tensorboard.Text(now, "config/text_summary", settings.String())...))
	return err
}

func (v *views) checkEvents(err error) {
	if err == nil {
		return
	}
	v.job.options.Warning("TensorBoard gets no more events: " + err.Error())
	if v.events != nil {
		_ = v.events.Close() // one failure is enough to report
		v.events = nil
	}
}

// add takes in a line of the log. The tags are those that transformers gives.
func (v *views) add(line []byte) {
	var entry map[string]any
	_ = json.Unmarshal(line, &entry) // the log has encoded it
	at, _ := entry["step"].(float64)
	step, scalars, r := int(at), map[string]float64{}, &v.run
	charted := map[string]*page.Series{
		"loss": &r.Loss, "grad_norm": &r.GradNorm, "learning_rate": &r.LearningRate, "tokens_per_second": &r.TokensPerSecond,
	}
	// In this order the overall evaluation loss comes before those of the test sets.
	for _, key := range slices.SortedFunc(maps.Keys(entry), byLength) {
		value, isNumber := entry[key].(float64)
		if entry[key] == nil {
			value = math.NaN()
		} else if !isNumber || key == "step" {
			continue
		}
		name, evaluated := strings.CutPrefix(key, "eval_")
		switch set, isLoss := strings.CutSuffix(name, "loss"); {
		case evaluated && isLoss:
			r.Evaluation(strings.TrimSuffix(set, "_")).Add(step, value)
		case charted[key] != nil:
			charted[key].Add(step, value)
		case key == "memory_bytes":
			r.Resident = max(r.Resident, int64(value))
		}
		if evaluated {
			scalars["eval/"+name] = value
		} else {
			scalars["train/"+name] = value
		}
	}
	if v.events != nil {
		_, err := v.events.Write(tensorboard.Scalars(time.Now(), step, scalars))
		v.checkEvents(err)
	}
}

func byLength(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

// update rewrites the report, unless that was done a moment ago and the run goes on.
func (v *views) update(state page.State, whole totals, runtime time.Duration) {
	r := &v.run
	if state == page.Training && time.Since(r.Updated) < reportInterval {
		return
	}
	r.State, r.Step, r.Skipped, r.Runtime, r.Updated = state, whole.Steps, whole.Skipped, runtime, time.Now()
	if err := v.writeReport(); err != nil && !v.warned {
		v.warned = true
		v.job.options.Warning("cannot write the report: " + err.Error())
	}
	if state != page.Training && v.events != nil {
		v.checkEvents(v.events.Close())
	}
}

// writeReport replaces the file at once, but does not wait for the disk.
func (v *views) writeReport() error {
	var text bytes.Buffer
	if err := v.run.Write(&text); err != nil {
		return err
	}
	path := filepath.Join(v.job.config.OutputDir, reportFile)
	draft := path + durable.DraftSuffix
	err := os.WriteFile(draft, text.Bytes(), 0o666)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // the first failure is the one to report
	}
	return err
}
