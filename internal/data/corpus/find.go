package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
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
	config config // that was chosen from the card, if any
}

// A catalogue returns the files of a split, of which there is at least one.
type catalogue func(split string) (selection, error)

type selection struct {
	files []*file
	// standsIn says that the data set is not divided into splits, so that the same files may answer for another split.
	standsIn bool
	named    bool // the files were named, and so answer for any split
}

// A tree is a folder or a Hub repository.
type tree struct {
	names     []string // sorted, with slashes
	file      func(name string) (*file, error)
	published bool // it is on the Hub or its card lists configurations, so it is laid out for the datasets library
}

// within returns the part of a tree that is in a folder.
func (t tree) within(dir string) tree {
	dir = path.Clean(dir)
	if dir == "." {
		return t
	}
	part := tree{published: t.published, file: func(name string) (*file, error) { return t.file(dir + "/" + name) }}
	for _, name := range t.names {
		if rest, ok := strings.CutPrefix(name, dir+"/"); ok {
			part.names = append(part.names, rest)
		}
	}
	return part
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
	case err == nil && info.IsDir():
		return f.folder(ctx, path)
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
			return nil, fmt.Errorf("no file matches %q; check the pattern (a relative one starts at the working folder)",
				pattern)
		}
		more, err := f.files(paths, localFile)
		if err != nil {
			return nil, err
		}
		files = append(files, more...)
	}
	return named(files), nil
}

// named returns the catalogue of files that were named, which are whatever split they are said to be.
func named(files []*file) catalogue {
	return func(string) (selection, error) { return selection{files: files, named: true}, nil }
}

// withCard takes from a tree's card how to read the files that data_files names. Naming files is also the way around a
// card that cannot be read, or that has no default configuration, so neither is an error.
func (f finder) withCard(ctx context.Context, t tree) (finder, error) {
	card, err := readCard(ctx, t)
	if unread, ok := errors.AsType[*cardError](err); ok {
		f.Notice(fmt.Sprintf("%s: the configs listed in its %s %v, so its files are read in the usual way",
			f.Path, cardFile, unread.cause))
		return f, nil
	}
	f.config, _ = f.choose(card.configs, nil)
	return f, err
}

func (f finder) files(names []string, get func(name string) (*file, error)) (files []*file, _ error) {
	for _, name := range names {
		file, err := get(name)
		if err != nil {
			return nil, err
		}
		file.format = cmp.Or(f.format, formatOf(name))
		file.dialect, err = f.config.dialect(file.format)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func (f finder) folder(ctx context.Context, dir string) (_ catalogue, err error) {
	t := tree{file: func(name string) (*file, error) { return localFile(filepath.Join(dir, name)) }}
	if len(f.DataFiles) == 0 {
		f.noticeRevision()
		t.names, err = listFiles(dir, maxFolderDepth)
		if err != nil {
			return nil, err
		}
		return f.layOut(ctx, t)
	}
	if _, err := t.file(cardFile); err == nil {
		t.names = []string{cardFile}
	}
	f, err = f.withCard(ctx, t)
	if err != nil {
		return nil, err
	}
	return f.local(dir, f.DataFiles...)
}

func (f finder) remote(ctx context.Context) (catalogue, error) {
	set, err := hub.ResolveDataset(ctx, f.Path, f.Revision, f.Options)
	if err != nil {
		return nil, err
	}
	t := tree{names: set.Files, published: true}
	t.file = func(name string) (*file, error) {
		fetch := func(ctx context.Context) (string, error) { return set.Fetch(ctx, name) }
		return &file{name: f.Path + "/" + name, commit: set.Commit, fetch: fetch}, nil
	}
	if len(f.DataFiles) == 0 {
		return f.layOut(ctx, t)
	}
	names, err := matchAll(f.DataFiles, t.names)
	if err != nil {
		return nil, fmt.Errorf("data_files: %w", err)
	}
	f, err = f.withCard(ctx, t)
	if err != nil {
		return nil, err
	}
	files, err := f.files(names, t.file)
	return named(files), err
}
