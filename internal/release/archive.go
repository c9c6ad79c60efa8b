package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"testing/fstest"
	"time"
)

// archive builds for a target, and returns the name and the content of its archive.
func (r release) archive(t target) (name string, content []byte, err error) {
	program, err := t.build(r.version)
	if err != nil {
		return "", nil, err
	}
	files, err := readSources(os.DirFS("."), "docs/*.*", "LICENSE", "README.md", "CHANGELOG.md")
	if err != nil {
		return "", nil, err
	}
	maps.Copy(files, program.files)
	folder := fmt.Sprintf("shoal_%s_%s_%s", program.version, t.os, t.arch)
	pack, extension := packTarGz, ".tar.gz"
	if t.os == "windows" {
		pack, extension = packZip, ".zip"
	}
	content, err = pack(inFolder(folder, files, program.time))
	return folder + extension, content, err
}

// inFolder returns the files inside a folder, all of one date. Since they are in memory, nothing of the machine that
// packs them gets in: no owner, umask or clock.
func inFolder(folder string, files fstest.MapFS, date time.Time) fs.FS {
	tree := fstest.MapFS{}
	for name, f := range files {
		name = path.Join(folder, name)
		tree[name] = &fstest.MapFile{Data: f.Data, Mode: f.Mode, ModTime: date}
		tree[path.Dir(name)] = &fstest.MapFile{Mode: fs.ModeDir | 0o755, ModTime: date} // or it would be read-only
	}
	return tree
}

func packTarGz(files fs.FS) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	w := tar.NewWriter(compressed)
	err := errors.Join(w.AddFS(files), w.Close(), compressed.Close())
	return out.Bytes(), err
}

func packZip(files fs.FS) ([]byte, error) {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	err := errors.Join(w.AddFS(files), w.Close())
	return out.Bytes(), err
}
