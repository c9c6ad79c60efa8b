package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path"
	"path/filepath"
)

const (
	kitFolder   = "gpu-kit"
	kitPlatform = "linux/amd64"
	kitLimit    = 40 << 20 // so that it is quick to copy to a rented machine
)

// makeKit writes the folder that checks a GPU on a machine with neither Go nor a network.
func (r release) makeKit() error {
	if err := r.check(); err != nil {
		return err
	}
	files, err := kitSources(os.DirFS("."))
	if err != nil {
		return err
	}
	program, err := newTarget(kitPlatform).build(r.version)
	if err != nil {
		return err
	}
	return writeKit(filepath.Join(r.dir, kitFolder), append(files, program.files...), kitLimit)
}

// kitSources returns the licence, the kit's script and the modules that it needs.
func kitSources(root fs.FS) ([]file, error) {
	files, err := readSources(root, "reference/bench*.py", "reference/gpu_kit.py", "reference/memory.py", "LICENSE")
	for i, f := range files {
		files[i].name = path.Base(f.name)
		if bytes.HasPrefix(f.content, []byte("#!")) {
			files[i].mode = 0o755
		}
	}
	return files, err
}

// writeKit replaces the folder. After a failure there is none, so that an old or partial kit is not taken for a new one.
func writeKit(dir string, files []file, limit int) error {
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(partial)); err != nil {
		return err
	}
	size := 0
	for _, f := range files {
		size += len(f.content)
	}
	if size >= limit {
		return fmt.Errorf("the kit has %d bytes, and must stay under %d", size, limit)
	}
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	for _, f := range files {
		if err := os.WriteFile(filepath.Join(partial, f.name), f.content, f.mode); err != nil {
			return err
		}
	}
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	log.Printf("%s: %.1f MiB", dir, float64(size)/(1<<20))
	return nil
}
