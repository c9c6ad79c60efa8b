package outdir

import (
	"bytes"
	"fmt"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/run/page"
	"github.com/shoal/shoal/internal/run/record"
)

const maxReportBytes = 64 << 20

// Scored returns the file of an evaluation's answers.
func (d Dir) Scored(path string) Loose { return Loose{Path: path, dir: d, kind: scoredKind} }

// ScoredPath returns the usual place of the answers of a model that [Dir.NameOf] has named.
func (d Dir) ScoredPath(name string) string {
	if name == FinalName {
		return filepath.Join(d.Dir, "answers.jsonl")
	}
	return filepath.Join(d.Dir, "answers-"+name+".jsonl")
}

// Write checks the file, and then replaces it at once.
func (f Loose) Write(content []byte) error {
	if err := f.Check(); err != nil {
		return err
	}
	if err := durable.MkdirAll(f.dir.Disk, filepath.Dir(f.Path)); err != nil {
		return err
	}
	if err := durable.Replace(f.dir.Disk, f.Path, bytes.NewReader(content)); err != nil {
		return err
	}
	f.Record()
	return nil
}

// ShowAnswers puts the answers of a result into the report of its run, and returns the report's path. That is empty if the
// result is not the final model of a run that has a report here.
func (d Dir) ShowAnswers(r Result, answers page.Answers) (path string, _ error) {
	l, path := d.ledger(), filepath.Join(d.Dir, record.ReportFile)
	switch {
	case !sameFile(r.Dir, d.Dir) || d.Run().Finished == nil || !exists(path):
		return "", nil
	case !l.owns(logKind, path):
		return "", fmt.Errorf(notWritten, path)
	}
	text, err := textfile.Read(path, maxReportBytes)
	if err == nil {
		text, err = answers.Into(text)
	}
	if err == nil {
		err = durable.Replace(d.Disk, path, bytes.NewReader(text))
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return path, l.record(logKind, path)
}
