package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path"
	"path/filepath"
	"testing/fstest"
)

const (
	kitFolder = "gpu-kit"
	kitLimit  = 40 << 20 // so that it is quick to copy to a rented machine
)

// makeKit writes the folder that checks a GPU on a machine with neither Go nor a network.
func (r release) makeKit() error {
	files, err := kitSources(os.DirFS("."))
	if err != nil {
		return err
	}
	program, err := target{"linux", "amd64"}.build(r.version)
	if err != nil {
		return err
	}
	maps.Copy(files, program.files)
	return writeKit(filepath.Join(r.dir, kitFolder), files, kitLimit)
}

// kitSources returns the licence, the kit's script and the modules that it needs, side by side.
func kitSources(root fs.FS) (fstest.MapFS, error) {
	sources, err := readSources(root, "reference/bench*.py", "reference/gpu_kit.py", "reference/memory.py", "LICENSE")
	files := fstest.MapFS{}
	for name, f := range sources {
		if bytes.HasPrefix(f.Data, []byte("#!")) {
			f.Mode = 0o755
		}
		files[path.Base(name)] = f
	}
	return files, err
}

// writeKit replaces the folder. After a failure there is none, so that an old or partial kit is not taken for a new one.
func writeKit(dir string, files fstest.MapFS, limit int) error {
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(partial)); err != nil {
		return err
	}
	size := 0
	for _, f := range files {
		size += len(f.Data)
	}
	if size >= limit {
		return fmt.Errorf("the kit has %d bytes, and must stay under %d", size, limit)
	}
	if err := os.CopyFS(partial, files); err != nil {
		return err
	}
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	log.Printf("%s: %.1f MiB", dir, float64(size)/(1<<20))
	return nil
}
