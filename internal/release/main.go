// Release builds the release archives and their checksums. `make dist` runs it in the root of the module.
// With -gpu-kit it builds the folder that checks a GPU instead.
//
// The same commit gives the same bytes in any folder and at any time.
package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"path"
	"path/filepath"
	"strings"
	"testing/fstest"

	"github.com/shoal/shoal/internal/base/durable"
)

const (
	allPlatforms = "darwin/amd64 darwin/arm64 linux/amd64 linux/arm64 windows/amd64"
	checksumFile = "SHA256SUMS"
	noticesFile  = "THIRD-PARTY-NOTICES.txt"
)

// A release says what to build.
type release struct {
	dir       string
	platforms []string
	version   string // empty for the tag or commit, as the go command names it
}

func main() {
	log.SetFlags(0)
	var r release
	flag.StringVar(&r.dir, "out", "dist", "the folder for the archives")
	flag.StringVar(&r.version, "version", "", "the version, in place of the tag or commit")
	platforms := flag.String("platforms", "", "some of: "+allPlatforms)
	kit := flag.Bool("gpu-kit", false, "build the folder "+kitFolder+" in place of the archives")
	flag.Parse()
	r.platforms = strings.Fields(cmp.Or(strings.TrimSpace(*platforms), allPlatforms))
	if err := r.check(); err != nil {
		log.Fatalln("dist:", err)
	}
	build := r.make
	if *kit {
		build = r.makeKit
	}
	if err := build(); err != nil {
		log.Fatalln("dist:", err)
	}
}

// make writes the checksums last, so that their file is there only beside a whole set of archives.
func (r release) make() error {
	disk, sumsPath := durable.OS{}, filepath.Join(r.dir, checksumFile)
	if err := errors.Join(durable.MkdirAll(disk, r.dir), disk.Remove(sumsPath)); err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range r.platforms {
		system, arch, _ := strings.Cut(platform, "/")
		name, content, err := r.archive(target{system, arch})
		if err == nil {
			err = durable.Replace(disk, filepath.Join(r.dir, name), bytes.NewReader(content))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(content), name)
		log.Println(filepath.Join(r.dir, name))
	}
	return durable.Replace(disk, sumsPath, &sums)
}

// readSources returns the named files of the module, and those that match a pattern.
func readSources(root fs.FS, pattern string, names ...string) (fstest.MapFS, error) {
	matches, err := fs.Glob(root, pattern)
	if err != nil {
		return nil, err
	}
	files := fstest.MapFS{}
	for _, name := range append(names, matches...) {
		if strings.HasPrefix(path.Base(name), ".") {
			continue // an editor's or a file manager's
		}
		content, err := fs.ReadFile(root, name)
		if err != nil {
			return nil, fmt.Errorf("%w; run this in the root of the module", err)
		}
		files[name] = &fstest.MapFile{Data: content, Mode: 0o644}
	}
	return files, nil
}
