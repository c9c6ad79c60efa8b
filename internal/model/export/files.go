package export

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/format/gguf"
)

// ModelfileFor returns where the Modelfile of a GGUF file goes, unless writing either would lose a file of the user's.
func ModelfileFor(ggufPath string) (string, error) {
	if isOthers(ggufPath, gguf.Magic) {
		return "", fmt.Errorf("%s is not a GGUF file, and would be lost; choose another name", ggufPath)
	}
	own := ggufPath + ".Modelfile"
	for _, path := range []string{filepath.Join(filepath.Dir(ggufPath), "Modelfile"), own} {
		if path != filepath.Clean(ggufPath) && !isOthers(path, ModelfileHeader) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s was not written by shoal, and would be lost; move it, or choose another name", own)
}

// isOthers reports whether there is something at path, other than an empty file or one that starts as given.
func isOthers(path, start string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return err == nil && !info.Mode().IsRegular()
	}
	file, err := os.Open(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = file.Close() }() // it was only read
	found := make([]byte, len(start))
	_, err = io.ReadFull(file, found)
	return err != nil || string(found) != start
}

// Write replaces the GGUF file at path.
func Write(disk durable.Disk, path string, file *gguf.File) error {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(disk, dir); err != nil {
		return err
	}
	if free, err := host.FreeDisk(dir); err == nil && free < file.Size() {
		return fmt.Errorf("%s needs %s, but its disk has %s free; make room or choose another folder",
			path, units.Bytes(file.Size()), units.Bytes(free))
	}
	switch err := durable.ReplaceWith(disk, path, file.Write); {
	case errors.Is(err, gguf.ErrTooLarge):
		return fmt.Errorf("%w; export in bf16", err)
	case errors.Is(err, gguf.ErrNotFinite):
		return fmt.Errorf("%w; if training diverged, lower learning_rate", err)
	default:
		return err
	}
}
