package outdir

import (
	"os"
	"path/filepath"
)

// remove deletes files of shoal's, and the subfolders that this leaves empty.
func (d Dir) remove(paths []string) error {
	for _, path := range paths {
		if err := d.Disk.Remove(path); err != nil {
			return err
		}
	}
	if err := d.syncFolders(paths...); err != nil {
		return err
	}
	for _, path := range paths {
		if err := d.removeEmpty(filepath.Dir(path)); err != nil {
			return err
		}
	}
	return nil
}

// removeEmpty deletes a subfolder if it holds nothing, and then likewise the one that it was in.
func (d Dir) removeEmpty(dir string) error {
	if dir == filepath.Clean(d.Dir) || !isEmpty(dir) {
		return nil
	}
	if err := d.Disk.Remove(dir); err != nil {
		return err
	}
	return d.removeEmpty(filepath.Dir(dir))
}

// isEmpty reports whether dir is a folder, and not a link to one, that holds nothing.
func isEmpty(dir string) bool {
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() {
		return false
	}
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}
