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

// A target is a platform with the environment that builds for it.
type target struct {
	os, arch string
	env      []string
}

// newTarget pins each variable that could change the binary. An empty one would give way to `go env -w`.
func newTarget(platform string) target {
	var t target
	t.os, t.arch, _ = strings.Cut(platform, "/")
	t.env = []string{
		"GOOS=" + t.os, "GOARCH=" + t.arch, "GOAMD64=v1", "GOARM64=v8.0", "GOFIPS140=off", "GOWORK=off", "GOEXPERIMENT=",
		"GOFLAGS=-trimpath", "CGO_ENABLED=0",
	}
	return t
}

func (t target) binaryName() string {
	if t.os == "windows" {
		return "shoal.exe"
	}
	return "shoal"
}

// run runs the go command, and returns what it printed.
func (t target) run(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), t.env...), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(output)), nil
}

// A program is a binary and the licences of its code, with what is stamped in it.
type program struct {
	files   []file
	version string
	time    time.Time // of the commit
}

func (t target) build(version string) (program, error) {
	dir, err := os.MkdirTemp("", "shoal-dist-")
	if err != nil {
		return program{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the system clears what stays
	path := filepath.Join(dir, t.binaryName())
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
	return stamp([]file{{noticesFile, notices, 0o644}, {t.binaryName(), content, 0o755}}, info, version)
}

func stamp(files []file, info *buildinfo.BuildInfo, version string) (p program, err error) {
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
