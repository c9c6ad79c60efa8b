package main

import (
	"bytes"
	"cmp"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"
	"time"
)

const (
	mainPackage     = "./cmd/shoal"
	versionVariable = "github.com/shoal/shoal/internal/ui/cli.release"
)

func (r release) check() error {
	for _, platform := range r.platforms {
		if !slices.Contains(strings.Fields(allPlatforms), platform) {
			return fmt.Errorf("the platform %q is not one of %s", platform, allPlatforms)
		}
	}
	if !regexp.MustCompile(`^[\w.+-]*$`).MatchString(r.version) {
		return fmt.Errorf("the version %q cannot be part of a file's name; write one such as v1.2.0", r.version)
	}
	return nil
}

// A target is a platform to build for.
type target struct{ os, arch string }

// run runs the go command, and returns what it printed.
func (t target) run(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	// Each variable that could change the binary is pinned. An empty one would give way to `go env -w`.
	cmd.Env = append(os.Environ(),
		"GOOS="+t.os, "GOARCH="+t.arch, "GOAMD64=v1", "GOARM64=v8.0", "GOFIPS140=off", "GOWORK=off", "GOEXPERIMENT=",
		"GOFLAGS=-trimpath", "CGO_ENABLED=0")
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(output)), nil
}

// A program is a binary and the licences of its code, with what is stamped in it.
type program struct {
	files   fstest.MapFS
	version string
	time    time.Time // of the commit
}

func (t target) build(version string) (program, error) {
	dir, err := os.MkdirTemp("", "shoal-dist-")
	if err != nil {
		return program{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the system clears what stays
	name := "shoal"
	if t.os == "windows" {
		name += ".exe"
	}
	path := filepath.Join(dir, name)
	linkFlags := fmt.Sprintf("-ldflags=-s -w -buildid= -X %s=%s", versionVariable, version)
	if _, err := t.run("build", linkFlags, "-o", path, mainPackage); err != nil {
		return program{}, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return program{}, err
	}
	info, err := buildinfo.Read(bytes.NewReader(content))
	if err != nil {
		return program{}, err
	}
	notices, err := t.notices()
	if err != nil {
		return program{}, err
	}
	files := fstest.MapFS{noticesFile: {Data: notices, Mode: 0o644}, name: {Data: content, Mode: 0o755}}
	return stamp(files, info, version)
}

func stamp(files fstest.MapFS, info *buildinfo.BuildInfo, version string) (p program, err error) {
	p = program{files, cmp.Or(version, info.Main.Version), time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)} // zip's first day
	if p.version == "(devel)" {
		return p, errors.New("the go command found no commit to name the version by; give make one, such as VERSION=v1.2.0")
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			p.time, err = time.Parse(time.RFC3339, setting.Value)
		}
	}
	return p, err
}
