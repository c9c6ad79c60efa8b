package outdir

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/host"
)

// checkInputs returns an error if replacing the files or folders at the paths would lose something that the config reads.
func (d Dir) checkInputs(paths ...string) error {
	var doomed []os.FileInfo
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			doomed = append(doomed, info)
		}
	}
	if len(doomed) == 0 {
		return nil
	}
	for _, in := range d.config.Inputs() {
		for _, file := range withEntries(in.Path) {
			if liesIn(file, doomed) {
				return fmt.Errorf("%s would be lost, but it is read as %s", file, in.Role)
			}
		}
	}
	return nil
}

// withEntries returns a path and, if it is a folder, the files directly in it, any of which may be a link.
func withEntries(path string) []string {
	paths := []string{path}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return paths // opening a pipe could block
	}
	entries, _ := os.ReadDir(path) // what cannot be listed cannot be read either
	for _, e := range entries {
		if !e.IsDir() {
			paths = append(paths, filepath.Join(path, e.Name()))
		}
	}
	return paths
}

// liesIn reports whether path is one of the files, or is somewhere inside one of them.
func liesIn(path string, files []os.FileInfo) bool {
	path = host.RealPath(path)
	for previous := ""; path != previous; path, previous = filepath.Dir(path), path {
		info, err := os.Stat(path)
		for _, file := range files {
			if err == nil && os.SameFile(info, file) {
				return true
			}
		}
	}
	return false
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
