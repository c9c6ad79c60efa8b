package checkpoint

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
)

const namePrefix = "checkpoint-"

// AsideFolder is where SetAside moves checkpoints, inside their Folder.
const AsideFolder = "set-aside"

// A Folder holds the checkpoints of one run.
type Folder struct {
	Disk durable.Disk
	Dir  string
}

// Path returns where the checkpoint of a step lies.
func (f Folder) Path(step int) string { return filepath.Join(f.Dir, namePrefix+strconv.Itoa(step)) }

// draft returns where the checkpoint of a step lies while it is being written or removed.
func (f Folder) draft(step int) string {
	return filepath.Join(f.Dir, "."+namePrefix+strconv.Itoa(step)+durable.DraftSuffix)
}

// StepOf returns the step in a path that ends in checkpoint-N.
func StepOf(path string) (step int, ok bool) {
	digits, ok := strings.CutPrefix(filepath.Base(path), namePrefix)
	step, err := strconv.Atoi(digits)
	return step, ok && err == nil && step >= 0 && strconv.Itoa(step) == digits
}

// Is reports whether dir claims to be a checkpoint, be it whole or not.
func Is(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ManifestFile))
	return err == nil
}

// Steps lists the steps that have a checkpoint, whole or not, in ascending order.
func (f Folder) Steps() ([]int, error) {
	entries, err := os.ReadDir(f.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var steps []int
	for _, entry := range entries {
		if step, ok := StepOf(entry.Name()); ok {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps, nil
}

// Prune removes all but the newest keep checkpoints. Each loses its name first, so none is ever seen half removed.
func (f Folder) Prune(keep int) error {
	steps, err := f.Steps()
	if err != nil {
		return err
	}
	for _, step := range steps[:max(0, len(steps)-keep)] {
		if err := f.remove(step); err != nil {
			return err
		}
	}
	return nil
}

func (f Folder) remove(step int) error {
	if _, err := os.Lstat(f.Path(step)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := f.Disk.Remove(f.draft(step)); err != nil {
		return err
	}
	if err := f.Disk.Rename(f.Path(step), f.draft(step)); err != nil {
		return err
	}
	if err := f.Disk.SyncDir(f.Dir); err != nil {
		return err
	}
	return f.Disk.Remove(f.draft(step))
}

// SetAside moves the checkpoints after a step to AsideFolder, where they replace any of the same name, and returns how
// many there were. A run that goes on from that step then never takes them for its own.
func (f Folder) SetAside(after int) (int, error) {
	steps, err := f.Steps()
	steps = slices.DeleteFunc(steps, func(step int) bool { return step <= after })
	if err != nil || len(steps) == 0 {
		return 0, err
	}
	aside := Folder{f.Disk, filepath.Join(f.Dir, AsideFolder)}
	if err := durable.MkdirAll(f.Disk, aside.Dir); err != nil {
		return 0, err
	}
	for _, step := range steps {
		if err := aside.remove(step); err != nil {
			return 0, err
		}
		if err := f.Disk.Rename(f.Path(step), aside.Path(step)); err != nil {
			return 0, err
		}
	}
	return len(steps), errors.Join(f.Disk.SyncDir(aside.Dir), f.Disk.SyncDir(f.Dir))
}

// Sweep removes the drafts of checkpoints that a killed process left. The caller must hold the folder's lock.
func (f Folder) Sweep() error {
	entries, err := os.ReadDir(f.Dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "."+namePrefix) && strings.HasSuffix(name, durable.DraftSuffix) {
			if err := f.Disk.Remove(filepath.Join(f.Dir, name)); err != nil {
				return err
			}
		}
	}
	return err
}
