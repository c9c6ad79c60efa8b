// Package console shows a run to a person: on a terminal under a progress bar, and elsewhere as plain lines.
package console

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

// quietDownloadBytes is the size below which a download is over too soon to be worth showing.
const quietDownloadBytes = 1 << 20

// Console writes results to one stream, and notices, warnings and downloads to another. A failed write never stops
// a run, whose record is in its log files. Every line goes through [textfile.Escape].
type Console struct {
	results, remarks io.Writer
	terminal         bool
	pace             pace // of the work in hand

	mu  sync.Mutex // lets a notice come from any goroutine
	bar *bar       // nil unless one is on the screen; changed only under mu

	download string // the file that is arriving
	scoring  bool   // the reference
	tenth    int64  // how much of either has been reported
	steps    int
	stepped  bool
}

// New returns a console that draws progress bars only if both streams are terminals. Close it after the run.
func New(stdout, stderr io.Writer) *Console {
	return &Console{results: stdout, remarks: stderr, terminal: canDraw(stdout) && canDraw(stderr)}
}

// A descriptor is a file, or a writer in front of one.
type descriptor interface{ Fd() uintptr }

// canDraw reports whether w is a terminal that takes escape codes and reports a size, which some containers' do not.
func canDraw(w io.Writer) bool {
	file, ok := w.(descriptor)
	if !ok || os.Getenv("TERM") == "dumb" {
		return false
	}
	width, height, err := term.GetSize(int(file.Fd()))
	return err == nil && width > 0 && height > 0
}

// Callbacks returns the functions through which a run reports to c.
func (c *Console) Callbacks() train.Callbacks {
	return train.Callbacks{
		Notice:      func(message string) { c.printf(c.remarks, "note: %s", message) },
		Warning:     func(message string) { c.printf(c.remarks, "warning: %s", message) },
		Download:    c.showDownload,
		Reference:   c.showReference,
		Start:       c.start,
		Step:        c.step,
		Log:         c.log,
		Completions: c.completions,
		Evaluate:    c.evaluation,
		Checkpoint:  func(saved train.Checkpoint) { c.printf(c.results, "saved %s", saved.Dir) },
		Finish:      c.finish,
	}
}

func (c *Console) finish(s train.Summary) {
	c.Close()
	if s.Profile != "" {
		c.printf(c.results, "\n%s", s.Profile)
	}
	if s.SkippedSteps > 0 {
		c.printf(c.remarks, "warning: %d of %d steps were skipped, because the loss or a gradient was NaN or infinite",
			s.SkippedSteps, s.Steps)
	}
	c.printf(c.results, "Trained on %s tokens in %s, with a mean loss of %.4f. The model is in %s",
		units.Count(s.Tokens), units.Duration(s.Runtime), s.Loss, s.OutputDir)
}

// Close takes the progress bar off the screen, if there is one.
func (c *Console) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		c.bar.close()
		c.bar = nil
	}
}

// printf writes a line to w, or above the bar while there is one.
func (c *Console) printf(w io.Writer, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		w = c.bar
	}
	_, _ = fmt.Fprintf(Escaping(w), format+"\n", args...)
}

// begin starts to time some work, of which a part may be done already. On a terminal it gets a bar.
func (c *Console) begin(label string, done, total int64) {
	c.Close()
	c.pace = pace{start: time.Now(), first: done}
	if c.terminal {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bar = newBar(c.remarks, escapeName(label), total)
	}
}

// draw moves the bar, if there is one. The status goes before the time that remains.
func (c *Console) draw(done, total int64, status string) {
	if c.bar != nil {
		c.bar.set(done, status+"ETA "+c.pace.remaining(done, total, time.Now()))
	}
}

func (c *Console) showDownload(d train.Download) {
	file, done, total := d.File, d.Done, d.Total
	if total < quietDownloadBytes {
		return
	}
	if file != c.download {
		c.download, c.tenth = file, -1
		c.begin(path.Base(file), done, total)
	}
	c.advance("downloading "+escapeName(file), units.Bytes(done)+" of "+units.Bytes(total), done, total)
}

func (c *Console) showReference(p train.Progress) {
	const what = "scoring the reference"
	done, total := int64(p.Done), int64(p.Total)
	if !c.scoring {
		c.scoring, c.tenth = true, -1
		c.begin(what, done, total)
	}
	c.advance(what, fmt.Sprintf("%d%%", 100*done/total), done, total)
}

// advance moves the bar of some work before the run. Without a bar, it prints a line for each tenth.
func (c *Console) advance(what, amount string, done, total int64) {
	c.draw(done, total, amount+"  ")
	if tenth := 10 * done / total; c.bar == nil && tenth != c.tenth {
		c.tenth = tenth
		c.printf(c.remarks, "%s: %s", what, amount)
	}
	if done >= total {
		c.Close()
	}
}

func (c *Console) start(f train.Forecast) {
	where := fmt.Sprintf("%s and %s of memory", describeProcessor(f, ""), units.Bytes(f.PeakBytes))
	if f.Ranks > 1 {
		where = fmt.Sprintf("%d ranks (%s), each with %s", f.Ranks, describe(f.Layout), where)
	}
	parameters := units.Count(f.Parameters)
	if f.TrainableParameters < f.Parameters {
		parameters = units.Count(f.TrainableParameters) + " of " + parameters
	}
	for _, set := range f.DataSets {
		c.printf(c.results, "%s", escapeName(set.String()))
	}
	c.printf(c.results, "Training %s (%s parameters, %s) for %s of %s, on %s", f.Model, parameters,
		f.Precision, units.Plural(f.Steps, "step"), describeBatch(f), where)
	if f.DeviceBytes > 0 && f.Attention != "" {
		c.printf(c.results, "Attention: %s", f.Attention)
	}
	c.steps = f.Steps
	c.begin("training", 0, int64(f.Steps))
	c.drawStep(0)
}

func (c *Console) step(m train.Metrics) {
	if !c.stepped { // a resumed run starts part of the way
		c.stepped, c.pace.first = true, int64(m.Step-1)
	}
	c.drawStep(m.Step)
}

func (c *Console) drawStep(step int) {
	c.draw(int64(step), int64(c.steps), fmt.Sprintf("%d/%d  ", step, c.steps))
}

func (c *Console) log(m train.Metrics) {
	end := ""
	if !c.terminal {
		end = "  ETA " + c.pace.remaining(int64(m.Step), int64(c.steps), time.Now())
	}
	if m.Skipped {
		end += "  skipped"
	}
	c.printf(c.results, "%s  loss %.4f%s  grad_norm %#.4g  lr %.2e  %.0f tokens/s  %s%s", c.position(m.Step, m.Epoch),
		m.Loss, headlines("", m.Measures), m.GradNorm, m.LearningRate, m.TokensPerSecond,
		units.Bytes(cmp.Or(m.DevicePeakBytes, m.MemoryBytes)), end)
}

// completions quotes the texts, so that each keeps to its line.
func (c *Console) completions(shown []train.Completion) {
	for i, s := range shown {
		if i == 0 || s.Prompt != shown[i-1].Prompt {
			c.printf(c.results, "  prompt %q", s.Prompt)
		}
		c.printf(c.results, "    reward %.3f  advantage %+.3f  %q", s.Reward, s.Advantage, s.Text)
	}
}

// headlines returns the few of an objective's measures that a line has room for. The log files have them all.
func headlines(prefix string, measures map[string]float64) (text string) {
	for _, name := range []string{exactMatch, "reward", "rewards/margins", "rewards/accuracies", "kl", "margin", "accuracy"} {
		if value, found := measures[name]; found {
			text += fmt.Sprintf("  %s%s %.3f", prefix, name, value)
		}
	}
	return text
}

func (c *Console) evaluation(e train.Evaluation) {
	if e.Step == 0 {
		c.pace.start = time.Now() // or the first steps would seem as slow as a whole evaluation
	}
	line := c.position(e.Step, e.Epoch)
	if !e.NoLoss {
		line += fmt.Sprintf("  eval_loss %.4f", e.Loss)
	}
	line += headlines("eval_", e.Measures)
	for _, test := range e.Tests {
		line += fmt.Sprintf("  eval_%s_loss %.4f", escapeName(test.Name), test.Loss)
	}
	c.printf(c.results, "%s%s", line, answerNotes(e.Measures))
}

func (c *Console) position(step int, epoch float64) string {
	return fmt.Sprintf("step %*d/%d  epoch %.2f", len(fmt.Sprint(c.steps)), step, c.steps, epoch)
}

// pace extrapolates from the progress made since a start.
type pace struct {
	start time.Time
	first int64 // the amount that was done at the start
}

func (p pace) remaining(done, total int64, now time.Time) string {
	if done <= p.first {
		return "?"
	}
	const longest = float64(100 * 365 * 24 * time.Hour) // within a Duration's range
	left := float64(now.Sub(p.start)) * float64(total-done) / float64(done-p.first)
	return units.Duration(time.Duration(min(left, longest)))
}
