package train

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// sideFileBytes allows for the tokenizer's files and the logs.
const sideFileBytes = 32 << 20

// claimOutputDir makes and locks output_dir, and finds out now, not after hours of training, whether the model can
// go there. The caller releases the lock.
func (j *job) claimOutputDir() (io.Closer, error) {
	c, dir := j.config, j.config.OutputDir
	if sameFile(dir, j.base.Dir) {
		return nil, c.Errorf("output_dir", "%s is the folder of base_model, which would be lost; choose another", dir)
	}
	if sameFile(dir, c.LoRA.ModelDir) {
		return nil, c.Errorf("output_dir", "%s is lora_model_dir, whose adapter would be lost; choose another", dir)
	}
	for _, start := range []string{j.base.Dir, c.LoRA.ModelDir} {
		if _, numbered := checkpoint.StepOf(start); numbered && sameFile(filepath.Join(start, ".."), dir) {
			return nil, c.Errorf("output_dir", "%s holds %s, which would be lost; choose another folder, "+
				"or give the checkpoint as %s", dir, start, resumeKey)
		}
	}
	if err := checkWritable(j.options.disk, dir); err != nil {
		return nil, c.Errorf("output_dir", "cannot write to %s: %w", dir, err)
	}
	lock, err := durable.Lock(dir)
	switch {
	case errors.Is(err, durable.ErrLocked):
		return nil, c.Errorf("output_dir", "%s is in use by another run; wait for it, or choose another folder", dir)
	case err != nil:
		j.options.Warning(fmt.Sprintf("%s cannot be locked (%v), so take care that no other run uses it", dir, err))
	}
	return lock, nil
}

func release(lock io.Closer) error {
	if lock == nil {
		return nil
	}
	return lock.Close()
}

// checkFresh refuses a new run that would replace the results of another.
func (j *job) checkFresh() error {
	c, dir := j.config, j.config.OutputDir
	if j.resumes() || c.OverwriteOutputDir {
		return nil
	}
	steps, err := j.folder().Steps()
	if err == nil && (len(steps) > 0 || holdsModel(dir)) {
		err = c.Errorf("output_dir", "%s already holds a model or checkpoints; choose another folder, go on with "+
			"--auto-resume-from-checkpoints, or replace them with --overwrite-output-dir", dir)
	}
	return err
}

// checkShared finds out now, not at the first checkpoint, whether this process sees the folder that the leader claimed.
func (j *job) checkShared() error {
	if dir := j.config.OutputDir; j.steps.Save > 0 && !holds(dir, durable.LockFile) {
		return j.config.Errorf("output_dir", "%s is not the folder that rank 0 has, but every rank writes a part of "+
			"each checkpoint; choose a folder that all hosts share, or set save_strategy: no", dir)
	}
	return nil
}

// owns reports whether the results in output_dir are those of the run that starts at o, or at least will be redone.
func (j *job) owns(o outset) bool {
	if o.from != nil && sameFile(filepath.Join(o.from.Dir, ".."), j.config.OutputDir) {
		return true
	}
	run := j.folder().Run()
	return j.resumes() && run.Identity.Changes(o.identity) == "" && (o.from != nil || run.Finished == nil)
}

// checkReplaceable refuses to resume into a folder whose model is another run's.
func (j *job) checkReplaceable(o outset) error {
	if dir := j.config.OutputDir; holdsModel(dir) && !j.config.OverwriteOutputDir && !j.owns(o) {
		return j.config.Errorf("output_dir", "%s already holds the model of another run, and no checkpoint of it "+
			"to resume; choose another folder, or replace the model with --overwrite-output-dir", dir)
	}
	return nil
}

// takeOverOutputDir clears the way for a run that is about to make its first step. An earlier model stays until the
// new one is whole.
func (j *job) takeOverOutputDir(o outset) error {
	folder := j.folder()
	if err := folder.Sweep(); err != nil {
		return err
	}
	if j.resumes() {
		if err := j.setAside(o); err != nil {
			return err
		}
	} else if err := folder.Prune(0); err != nil {
		return err
	}
	j.warnOfReplacing()
	return folder.SetRun(checkpoint.Run{Identity: o.identity})
}

func (j *job) warnOfReplacing() {
	switch dir := j.config.OutputDir; {
	case j.config.OverwriteOutputDir:
	case holdsModel(dir):
		j.options.Warning(dir + " already holds a model, which this run will replace when it ends")
	case !j.resumes() && holds(dir, metricsFile):
		j.options.Warning(dir + " holds the logs of a run that saved nothing, and this run replaces them")
	}
}

// setAside moves away the checkpoints that do not lead up to the outset, or the run would prune its own before them.
func (j *job) setAside(o outset) error {
	folder, after := j.folder(), -1
	if o.from != nil && j.owns(o) {
		after = o.from.Progress.Step
	}
	moved, err := folder.SetAside(after)
	if moved > 0 {
		j.options.Notice(fmt.Sprintf("the checkpoints that this run does not go on from are now in %s, "+
			"and are yours to delete", filepath.Join(folder.Dir, checkpoint.AsideFolder)))
	}
	return err
}

// checkRoom does not count on the space of an earlier model, which stays until the new one is whole.
func (j *job) checkRoom(dtype tensor.DType) error {
	dir, need := j.config.OutputDir, int64(sideFileBytes)
	for _, info := range j.savedHeaders(dtype) {
		need += int64(info.Shape.Len()) * int64(info.DType.Size())
	}
	what, remedy := "the model needs", "make room or choose another folder"
	if j.steps.Save > 0 {
		need += j.checkpointBytes()
		what, remedy = "the model and one checkpoint need", "make room, choose another folder, or set save_strategy: no"
	}
	// A file system that cannot tell its free space may still have enough.
	if free, err := host.FreeDisk(dir); err == nil && free < need {
		return j.config.Errorf("output_dir", "%s %s, but the disk of %s has %s free; %s",
			what, units.Bytes(need), dir, units.Bytes(free), remedy)
	}
	return nil
}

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

// modelMarks returns the files that make a folder a model or an adapter.
func modelMarks() []string { return []string{family.ConfigFile, peft.ConfigFile} }

func holdsModel(dir string) bool {
	return slices.ContainsFunc(modelMarks(), func(name string) bool { return holds(dir, name) })
}

func holds(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
