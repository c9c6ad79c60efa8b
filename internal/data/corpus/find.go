package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/table"
	"github.com/shoal/shoal/internal/store/hub"
)

var errNotFound = errors.New("does not exist; check the path (a relative one starts at the working folder)")

// A finder works out what a spec's path stands for.
type finder struct {
	Spec
	hub.Options
	format table.Format
}

// A catalogue returns the files of a split, of which there is at least one.
type catalogue func(split string) ([]*file, error)

// A tree is a folder or a Hub repository.
type tree struct {
	names []string // sorted, with slashes
	file  func(name string) (*file, error)
}

func (f finder) find(ctx context.Context) (catalogue, error) {
	if f.Lines != nil {
		return f.inMemory()
	}
	if strings.Contains(f.Path, "://") {
		return nil, errors.New("a URL cannot be read; download the file, or give a Hub id and data_files")
	}
	path := hub.ExpandHome(f.Path, f.Getenv)
	info, err := os.Stat(path)
	builder := table.FormatNamed(f.Path) // The datasets library takes a format for the path of local data_files.
	switch {
	case err == nil && info.IsDir() && len(f.DataFiles) > 0:
		return f.local(path, f.DataFiles...)
	case err == nil && info.IsDir():
		f.noticeRevision()
		t, err := localTree(path)
		if err != nil {
			return nil, err
		}
		return f.layOut(ctx, t)
	case err == nil && len(f.DataFiles) > 0 && !slices.Equal(f.DataFiles, []string{f.Path}):
		return nil, errors.New("path is a file, so data_files cannot apply; remove it, or make path a folder")
	case err == nil, isGlob(path):
		return f.local("", path)
	case builder != "" && len(f.DataFiles) > 0:
		f.format = cmp.Or(f.format, builder)
		return f.local("", f.DataFiles...)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case looksRemote(f.Path):
		return f.remote(ctx)
	}
	return nil, errNotFound
}

// looksRemote tells a Hub id from a mistyped path, which should not be sent anywhere.
func looksRemote(path string) bool {
	owner, _, _ := strings.Cut(path, "/")
	_, err := os.Stat(owner)
	return hub.IsRepoID(path) && table.FormatOf(path) == "" && err != nil
}

func (f finder) noticeRevision() {
	if f.Revision != "" {
		f.Notice(fmt.Sprintf("%s is local, so revision %q has no effect", f.Path, f.Revision))
	}
}

// local returns the files that patterns name within dir, or else from the working folder. They answer to any split.
func (f finder) local(dir string, patterns ...string) (catalogue, error) {
	f.noticeRevision()
	var files []*file
	for _, pattern := range patterns {
		pattern = hub.ExpandHome(pattern, f.Getenv)
		paths, err := expand(dir, pattern)
		if err == nil && len(paths) == 0 && dir != "" {
			paths, err = expand("", pattern)
		}
		if err != nil {
			return nil, err
		}
		if len(paths) == 0 {
			return nil, fmt.Errorf("no file matches %q; check the pattern (a relative one starts at the working folder)", pattern)
		}
		more, err := f.files(paths, localFile)
		if err != nil {
			return nil, err
		}
		files = append(files, more...)
	}
	return func(string) ([]*file, error) { return files, nil }, nil
}

func (f finder) files(names []string, get func(name string) (*file, error)) (files []*file, _ error) {
	for _, name := range names {
		file, err := get(name)
		if err != nil {
			return nil, err
		}
		file.format = cmp.Or(f.format, table.FormatOf(name))
		files = append(files, file)
	}
	return files, nil
}

func localTree(dir string) (tree, error) {
	names, err := listFiles(dir, maxFolderDepth)
	return tree{names, func(name string) (*file, error) { return localFile(filepath.Join(dir, name)) }}, err
}

func (f finder) remote(ctx context.Context) (catalogue, error) {
	set, err := hub.ResolveDataset(ctx, f.Path, f.Revision, f.Options)
	if err != nil {
		return nil, err
	}
	t := tree{set.Files, func(name string) (*file, error) {
		fetch := func(ctx context.Context) (string, error) { return set.Fetch(ctx, name) }
		return &file{name: f.Path + "/" + name, commit: set.Commit, fetch: fetch}, nil
	}}
	if len(f.DataFiles) == 0 {
		return f.layOut(ctx, t)
	}
	names, err := matchAll(f.DataFiles, t.names)
	if err != nil {
		return nil, fmt.Errorf("data_files: %w", err)
	}
	return func(string) ([]*file, error) { return f.files(names, t.file) }, nil
}
