package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

// .ci/run builds a real archive and trains with it.

func TestArchivesKeepNamesModesAndContent(t *testing.T) {
	files := inFolder("shoal_v1", fstest.MapFS{"shoal": {Data: []byte("program"), Mode: 0o755}}, time.Unix(1e9, 0))
	packed, err := packTarGz(files)
	if err != nil {
		t.Fatal(err)
	}
	plain, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	r := tar.NewReader(plain)
	header, err := r.Next()
	if err != nil || header.Name != "shoal_v1/" || header.Mode != 0o755 || header.ModTime.Unix() != 1e9 {
		t.Errorf("the tar starts with %+v, %v", header, err)
	}
	header, err = r.Next()
	content, _ := io.ReadAll(r)
	if err != nil || header.Name != "shoal_v1/shoal" || header.Mode != 0o755 || string(content) != "program" {
		t.Errorf("the tar has %+v, %q, %v", header, content, err)
	}
	packed, err = packZip(files)
	if err != nil {
		t.Fatal(err)
	}
	z, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		t.Fatal(err)
	}
	if content, err := fs.ReadFile(z, "shoal_v1/shoal"); err != nil || string(content) != "program" {
		t.Errorf("the zip has %q, %v", content, err)
	}
}

func TestCodeWithoutALicenceIsNotShipped(t *testing.T) {
	root := t.TempDir()
	d := dependency{"example.com/part v1", root, root}
	if _, err := gatherNotices([]dependency{d}); err == nil || !strings.Contains(err.Error(), "has no licence file") {
		t.Errorf("got %v", err)
	}
	if err := os.WriteFile(filepath.Join(root, "LICENSE.md"), []byte("Use it."), 0o666); err != nil {
		t.Fatal(err)
	}
	if text, err := gatherNotices([]dependency{d}); err != nil || !bytes.Contains(text, []byte("Use it.")) {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestBadReleasesAreRefused(t *testing.T) {
	for _, r := range []release{{platforms: []string{"plan9/386"}}, {version: "../v1"}} {
		if r.check() == nil {
			t.Errorf("%+v passes", r)
		}
	}
}
