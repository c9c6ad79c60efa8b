package train

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/host"
	"github.com/shoal/shoal/internal/models"
	"github.com/shoal/shoal/internal/peft"
	"github.com/shoal/shoal/internal/units"
	"github.com/shoal/shoal/tensor"
)

// sideFileBytes allows for the tokenizer's files and the logs.
const sideFileBytes = 32 << 20

// checkOutputDir makes output_dir, and finds out now, not after hours of training, whether the model can go there.
func (j *job) checkOutputDir() error {
	dir := j.config.OutputDir
	if sameFile(dir, j.base.Dir) {
		return j.config.Errorf("output_dir", "%s is the folder of base_model, which would be lost; choose another", dir)
	}
	if sameFile(dir, j.config.LoRA.ModelDir) {
		return j.config.Errorf("output_dir", "%s is lora_model_dir, whose adapter would be lost; choose another", dir)
	}
	if err := checkWritable(dir); err != nil {
		return j.config.Errorf("output_dir", "cannot write to %s: %w", dir, err)
	}
	if holdsModel(dir) {
		j.options.Warning(dir + " already holds a model, which this run will replace when it ends")
	}
	return nil
}

// checkRoom does not count on the space of an earlier model, which stays until the new one is whole.
func (j *job) checkRoom(dtype tensor.DType) error {
	dir, need := j.config.OutputDir, int64(sideFileBytes)
	for _, info := range j.savedHeaders(dtype) {
		need += int64(info.Shape.Len()) * int64(info.DType.Size())
	}
	// A file system that cannot tell its free space may still have enough.
	if free, err := host.FreeDisk(dir); err == nil && free < need {
		return j.config.Errorf("output_dir", "the model needs %s, but the disk of %s has %s free; "+
			"make room or choose another folder", units.Bytes(need), dir, units.Bytes(free))
	}
	return nil
}

func checkWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, ".probe-*")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// holdsModel reports whether dir has a whole model or an adapter.
func holdsModel(dir string) bool { return holds(dir, models.ConfigFile) || holds(dir, peft.ConfigFile) }

func holds(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// removeFiles removes those of the named files that exist.
func removeFiles(dir string, names ...string) error {
	for _, name := range names {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func copyFile(toDir, fromDir, name string) error {
	source, err := os.Open(filepath.Join(fromDir, name))
	if err != nil {
		return err
	}
	return errors.Join(replaceFile(filepath.Join(toDir, name), source), source.Close())
}

// replaceFile gives path its new content all at once. It never writes through a link, which may lead into a cache.
func replaceFile(path string, content io.Reader) error {
	draft, err := os.Create(path + ".part")
	if err != nil {
		return err
	}
	_, err = io.Copy(draft, content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}
