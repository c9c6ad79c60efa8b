package record

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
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
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/internal/run/page"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/rollout"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

const (
	// reportInterval keeps rewriting the report from slowing a run of short steps.
	reportInterval = 2 * time.Second

	eventsDir                  = "runs"
	eventsPrefix, eventsSuffix = "events.out.tfevents.", ".shoal"
)

// charts are the log as people look at it: the report, and TensorBoard's events. They are made from the log's lines, so a
// resumed run shows its past too. Nothing is lost with them, so a failure only warns.
type charts struct {
	dir    string
	warn   func(message string)
	run    page.Run
	events io.WriteCloser // nil without use_tensorboard, or after a failure
	warned bool

	measures []string // that the objective logs besides its loss
	tests    []string // what goes before "loss" in the name of each test set's
}

func newCharts(p *plan.Plan, m plan.Memory) *charts {
	parameters, trainable := p.Model.Parameters()
	c := &charts{dir: p.Config.OutputDir, warn: p.Site.Warning, run: page.Run{
		Model: config.Redact(p.Config.BaseModel), State: page.Training, Steps: p.Steps.Total, Settings: p.Config.Resolved(),
		Setup: fmt.Sprintf("Training %s of the model's %s parameters in %v. Ranks: %d. Kernels: %s.",
			units.Count(trainable), units.Count(parameters), p.Model.Params.Working(), p.Mesh.Size(), p.Program.Kernels()),
		Memory: []page.Share{
			{Name: "Weights", Bytes: m.Weights}, {Name: "Optimizer state", Bytes: m.Optimizer},
			{Name: "Gradients, activations and workspace", Bytes: m.Gradients + m.Workspace},
			{Name: "Tokenized data", Bytes: m.Data}, {Name: "Code and buffers", Bytes: m.Process},
		},
	}}
	if m.Sampling > m.Workspace {
		c.run.Memory = append(c.run.Memory, page.Share{Name: "Sampling, beyond the workspace", Bytes: m.Sampling - m.Workspace})
	}
	c.run.Experts.Layers, c.measures = p.Model.ExpertLayers, append(p.Graphs.Measures(), loss.RewardMargin)
	if p.Judge != nil {
		c.measures = append(c.measures, rollout.Measures(p.Judge.Names)...)
	}
	if p.TaskJudge != nil {
		c.measures = append(c.measures, p.Task.Charted(p.TaskJudge.Names)...)
	}
	for _, test := range p.Data.Tests {
		c.tests = append(c.tests, test.Name+"_")
	}
	for i, s := range c.run.Settings {
		if s.Key == "sequence_len" && s.Source == "" {
			c.run.Settings[i].Value = "as long as the rows"
		}
	}
	for _, a := range p.Data.Accounts {
		set := page.DataSet{Name: config.Redact(a.Title()), Facts: a.Facts(), Suspect: a.Test && a.Overlap > 0}
		c.run.Data = append(c.run.Data, set)
	}
	if p.Config.UseTensorBoard {
		c.checkEvents(c.openEvents())
	}
	return c
}

// openEvents replaces any earlier file of shoal's, as the log itself is replaced.
func (c *charts) openEvents() error {
	dir, now := filepath.Join(c.dir, eventsDir), time.Now()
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
	for _, s := range c.run.Settings {
		fmt.Fprintf(&settings, "%s: %s\n", s.Key, s.Value)
	}
	c.events = file
	_, err = file.Write(append(tensorboard.Header(now), tensorboard.Text(now, "config/text_summary", settings.String())...))
	return err
}

func (c *charts) checkEvents(err error) {
	if err == nil {
		return
	}
	c.warn("cannot write TensorBoard's events, so the run goes on without them: " + err.Error())
	if c.events != nil {
		_ = c.events.Close() // one failure is enough to report
		c.events = nil
	}
}

// add takes in a line of the log. The tags are those that transformers gives.
func (c *charts) add(line []byte) {
	var entry map[string]any
	_ = json.Unmarshal(line, &entry) // the log has encoded it
	at, _ := entry["step"].(float64)
	step, scalars, r := int(at), map[string]float64{}, &c.run
	charted := map[string]*page.Series{
		"loss": &r.Loss, "grad_norm": &r.GradNorm, "learning_rate": &r.LearningRate, "tokens_per_second": &r.TokensPerSecond,
		loss.Balance: &r.Balance, imbalanceKey: &r.Imbalance,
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
		case charted[key] != nil:
			charted[key].Add(step, value)
		case evaluated && isLoss && (set == "" || slices.Contains(c.tests, set)):
			r.Evaluation(strings.TrimSuffix(set, "_")).Add(step, value)
		case slices.Contains(c.measures, name):
			r.Measure(name, evaluated).Add(step, value)
		case key == "memory_bytes":
			r.Resident = max(r.Resident, int64(value))
		}
		if evaluated {
			scalars["eval/"+name] = value
		} else {
			scalars["train/"+name] = value
		}
	}
	if c.events != nil {
		_, err := c.events.Write(tensorboard.Scalars(time.Now(), step, scalars))
		c.checkEvents(err)
	}
}

func byLength(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

// update rewrites the report, unless that was done a moment ago and the run goes on.
func (c *charts) update(state page.State, whole checkpoint.Totals, runtime time.Duration) {
	r := &c.run
	if state == page.Training && time.Since(r.Updated) < reportInterval {
		return
	}
	r.State, r.Step, r.Skipped, r.Runtime, r.Updated = state, whole.Steps, whole.Skipped, runtime, time.Now()
	if err := c.writeReport(); err != nil && !c.warned {
		c.warned = true
		c.warn("cannot write the report: " + err.Error())
	}
	if state != page.Training && c.events != nil {
		c.checkEvents(c.events.Close())
	}
}

// writeReport replaces the file at once, but does not wait for the disk.
func (c *charts) writeReport() error {
	var text bytes.Buffer
	if err := c.run.Write(&text); err != nil {
		return err
	}
	path := filepath.Join(c.dir, ReportFile)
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
