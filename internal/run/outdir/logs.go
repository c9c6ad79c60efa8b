package outdir

import (
	"bytes"
	"errors"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// logs returns the paths of the files that this run rewrites as it goes.
func (d Dir) logs() []string {
	paths := d.usualLogs()
	if d.config.Objective.GRPO.LogCompletions {
		paths = append(paths, filepath.Join(d.Dir, record.CompletionsFile))
	}
	if d.config.AnswersInRun() {
		paths = append(paths, filepath.Join(d.Dir, record.AnswersFile))
	}
	return paths
}

// usualLogs returns those that every run has.
func (d Dir) usualLogs() (paths []string) {
	for _, name := range []string{checkpoint.RunFile, record.MetricsFile, record.StateFile, record.ReportFile} {
		paths = append(paths, filepath.Join(d.Dir, name))
	}
	return paths
}

// openLogs makes the logs shoal's, whatever they come to hold.
func (d Dir) openLogs() error {
	l := d.ledger()
	if err := d.evict(l.strangers(logKind, d.logs())); err != nil {
		return err
	}
	return l.save(logKind, d.logs(), func(string) string { return anyContent })
}

// dropSamples removes the completions and the answers of an earlier run, which would pass for this one's.
func (d Dir) dropSamples() (err error) {
	for _, name := range []string{record.CompletionsFile, record.AnswersFile} {
		if path := filepath.Join(d.Dir, name); d.ledger().owns(logKind, path) && d.checkInputs(path) == nil {
			err = errors.Join(err, d.Disk.Remove(path))
		}
	}
	return err
}

// CloseLogs notes what the logs hold once the run is over, so that a later change to them is noticed.
func (d Dir) CloseLogs() error { return d.ledger().record(logKind, d.logs()...) }

// WriteLog writes a further log at once.
func (d Dir) WriteLog(name string, content []byte) error {
	l, path := d.ledger(), filepath.Join(d.Dir, name)
	if err := d.checkInputs(path); err != nil {
		return err
	}
	if err := d.evict(l.strangers(logKind, []string{path})); err != nil {
		return err
	}
	if err := durable.Replace(d.Disk, path, bytes.NewReader(content)); err != nil {
		return err
	}
	return l.record(logKind, path)
}
