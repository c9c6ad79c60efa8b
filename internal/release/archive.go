package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"path"
	"time"
)

// An archive is a folder of files. Nothing of the machine that packs it gets in: no owner, umask or clock.
type archive struct {
	folder string
	time   time.Time
	files  []file
}

type file struct {
	name    string
	content []byte
	mode    fs.FileMode
}

func (a archive) tarGz() ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	w := tar.NewWriter(compressed)
	for _, f := range a.files {
		err := w.WriteHeader(&tar.Header{
			Name: path.Join(a.folder, f.name), Size: int64(len(f.content)), Mode: int64(f.mode), ModTime: a.time,
		})
		if err == nil {
			_, err = w.Write(f.content)
		}
		if err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), compressed.Close())
	return out.Bytes(), err
}

func (a archive) zip() ([]byte, error) {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, f := range a.files {
		header := &zip.FileHeader{Name: path.Join(a.folder, f.name), Method: zip.Deflate, Modified: a.time.UTC()}
		header.SetMode(f.mode)
		entry, err := w.CreateHeader(header)
		if err == nil {
			_, err = entry.Write(f.content)
		}
		if err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
