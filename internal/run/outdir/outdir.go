// Package outdir looks after output_dir: it locks the folder, refuses to lose what is in it, and finds where a run
// starts and what it has left.
package outdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// sideFileBytes allows for the tokenizer's files and the logs.
const sideFileBytes = 32 << 20

// A Dir is the folder that gets a run's results.
type Dir struct {
	checkpoint.Folder
	at     site.Site
	config *config.Config
}

// New returns the config's output_dir. It touches no file.
func New(at site.Site, c *config.Config) Dir {
	return Dir{checkpoint.Folder{Disk: at.Disk, Dir: c.OutputDir}, at, c}
}

func (d Dir) errorf(format string, args ...any) error {
	return d.config.Errorf("output_dir", format, args...)
}

// Claim makes and locks the folder. It finds out now, not after hours of training, whether the model can go there.
func (d Dir) Claim(m *assemble.Model) (release func() error, err error) {
	teacher := d.config.Objective.Distillation.Teacher
	switch {
	case sameFile(d.Dir, teacher):
		return nil, d.errorf("%s is the folder of kd_teacher_model, which would be lost; choose another", d.Dir)
	case sameFile(d.Dir, m.Base.Dir):
		return nil, d.errorf("%s is the folder of base_model, which would be lost; choose another", d.Dir)
	case sameFile(d.Dir, m.Spec.LoRA.ModelDir):
		return nil, d.errorf("%s is lora_model_dir, whose adapter would be lost; choose another", d.Dir)
	}
	for _, start := range []string{m.Base.Dir, m.Spec.LoRA.ModelDir, teacher} {
		if _, numbered := checkpoint.StepOf(start); numbered && d.holds(start) {
			return nil, d.errorf("%s holds %s, which would be lost; choose another folder, or give the checkpoint as %s",
				d.Dir, start, resumeKey)
		}
	}
	return d.lock(d.Dir)
}

func (d Dir) lock(dir string) (release func() error, err error) {
	if err := checkWritable(d.Disk, dir); err != nil {
		return nil, d.errorf("cannot write to %s: %w", dir, err)
	}
	lock, err := durable.Lock(dir)
	switch {
	case errors.Is(err, durable.ErrLocked):
		return nil, d.errorf("%s is in use by another run; wait for it, or choose another folder", dir)
	case err != nil:
		d.at.Warning(fmt.Sprintf("%s cannot be locked (%v), so take care that no other run uses it", dir, err))
		return func() error { return nil }, nil
	}
	return lock.Close, nil
}

// CheckFresh refuses a new run that would replace the results of another.
func (d Dir) CheckFresh() error {
	if d.resumes() || d.config.OverwriteOutputDir {
		return nil
	}
	steps, err := d.Steps()
	if err == nil && (len(steps) > 0 || assemble.IsModel(d.Dir)) {
		return d.errorf("%s already holds a model or checkpoints; choose another folder, go on with "+
			"--auto-resume-from-checkpoints, or replace them with --overwrite-output-dir", d.Dir)
	}
	return err
}

// CheckShared finds out now, not at the first checkpoint, whether this process sees the folder that the leader claimed.
func (d Dir) CheckShared() error {
	if durable.Exists(d.Dir, durable.LockFile) {
		return nil
	}
	return d.errorf("this rank and rank 0 see different folders at %s, but every rank writes a part of each checkpoint; "+
		"choose a folder that all hosts share, or save no checkpoints (save_strategy: no)", d.Dir)
}

// CheckReplaceable refuses a run that would replace one of its inputs, or results that are not its own. hasBase says
// that its model comes with a base folder.
func (d Dir) CheckReplaceable(s Start, hasBase bool) error {
	l := d.ledger()
	logs, model := d.logs(), l.modelFiles(d.Dir, hasBase)
	doomed := slices.Concat(logs, model, d.checkpoints())
	if d.config.OverwriteOutputDir {
		doomed = append(doomed, slices.Concat(d.derived(l))...)
	}
	if err := d.checkInputs(doomed...); err != nil {
		return d.errorf("%w; choose another folder", err)
	}
	if d.config.OverwriteOutputDir || d.belongsTo(s) {
		return nil
	}
	if assemble.IsModel(d.Dir) {
		return d.errorf("%s already holds the model of another run, and no checkpoint of it to resume; "+
			"choose another folder, or replace the model with --overwrite-output-dir", d.Dir)
	}
	return d.refuse(slices.Concat(l.strangers(logKind, logs), l.strangers(modelKind, model)))
}

// CheckRoom returns an error unless the disk has room for a model and a checkpoint of those sizes. It does not count on
// the space of an earlier model, which stays until the new one is whole.
func (d Dir) CheckRoom(model, checkpoint int64) error {
	need, what, remedy := sideFileBytes+model+checkpoint, "the model needs", "make room or choose another folder"
	if checkpoint > 0 {
		what, remedy = "the model and one checkpoint need", "make room, choose another folder, or set save_strategy: no"
	}
	// A file system that cannot tell its free space may still have enough.
	if free, err := host.FreeDisk(d.Dir); err == nil && free < need {
		return d.errorf("%s %s, but the disk of %s has %s free; %s", what, units.Bytes(need), d.Dir, units.Bytes(free), remedy)
	}
	return nil
}

// belongsTo reports whether the folder's results are those of the run that starts at s, or at least will be redone.
func (d Dir) belongsTo(s Start) bool {
	if s.From != nil && d.holds(s.From.Dir) {
		return true
	}
	run := d.Run()
	return d.resumes() && run.Identity.Changes(s.Identity) == "" && (s.From != nil || run.Finished == nil)
}

// TakeOver clears the way for a run that is about to make its first step. An earlier model stays until the new one is whole.
func (d Dir) TakeOver(s Start) error {
	if err := d.Sweep(); err != nil {
		return err
	}
	if err := d.clearCheckpoints(s); err != nil {
		return err
	}
	switch {
	case d.config.OverwriteOutputDir:
	case assemble.IsModel(d.Dir):
		d.at.Warning(d.Dir + " already holds a model, which this run will replace when it ends")
	case !d.resumes() && durable.Exists(d.Dir, record.MetricsFile):
		d.at.Warning(d.Dir + " holds the logs of a run that saved nothing, and this run replaces them")
	}
	if s.From == nil {
		if err := d.dropSamples(); err != nil {
			return err
		}
	}
	if err := d.openLogs(); err != nil {
		return err
	}
	return d.SetRun(checkpoint.Run{Identity: s.Identity})
}

// clearCheckpoints removes the checkpoints that a new run replaces. A resumed run moves away those that do not lead up to
// its start, or it would prune its own before them.
func (d Dir) clearCheckpoints(s Start) error {
	switch {
	case !d.resumes():
		return d.Prune(0)
	case s.From != nil && d.belongsTo(s):
		return d.Disown(s.From.Progress.Step + 1)
	}
	return d.Disown(0)
}

// holds reports whether another folder lies directly in this one.
func (d Dir) holds(folder string) bool { return sameFile(filepath.Join(folder, ".."), d.Dir) }

func checkWritable(disk durable.Disk, dir string) error {
	if err := durable.MkdirAll(disk, dir); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, ".probe-*")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}
