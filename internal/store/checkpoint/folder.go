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

// Unlisted returns the paths in the checkpoint of a step that were not saved as part of it. Without a manifest that can
// be read, that is the whole checkpoint.
func (f Folder) Unlisted(step int) (paths []string, err error) {
	dir := f.Path(step)
	m, unreadable := readManifest(dir)
	if info, err := os.Lstat(dir); err != nil || unreadable != nil || !info.IsDir() {
		return []string{dir}, err
	}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if _, listed := m.Files[name]; err == nil && !listed && name != ManifestFile && !entry.IsDir() {
			paths = append(paths, filepath.Join(dir, name))
		}
		return err
	})
	return paths, err
}

// Remove deletes the checkpoint of a step, if there is one. It loses its name first, so it is never seen half removed.
func (f Folder) Remove(step int) error {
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
