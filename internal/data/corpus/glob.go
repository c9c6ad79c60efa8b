package corpus

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	maxFolderDepth   = 32
	maxFolderEntries = 1_000_000
)

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// expand returns the paths of the files that a name or a glob stands for within dir, in order.
func expand(dir, pattern string) ([]string, error) {
	if filepath.IsAbs(pattern) {
		dir = ""
	}
	if info, err := os.Stat(filepath.Join(dir, pattern)); err == nil && !info.IsDir() {
		if dir == "" {
			return []string{pattern}, nil
		}
		return []string{filepath.Join(dir, pattern)}, nil
	}
	pattern = filepath.ToSlash(filepath.Clean(pattern))
	first := strings.IndexAny(pattern, "*?[")
	if first < 0 {
		return nil, nil
	}
	fixed, _ := path.Split(pattern[:first])
	dir, pattern = filepath.Join(dir, fixed), pattern[len(fixed):]
	depth := strings.Count(pattern, "/")
	if strings.Contains(pattern, "**") {
		depth = maxFolderDepth
	}
	names, err := listFiles(filepath.Clean(dir), depth)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names = matching(pattern, names)
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names, err
}

// listFiles returns the sorted names of the files in root and depth levels of folders below, but for hidden ones. It
// follows links, except back to a folder above.
func listFiles(root string, depth int) (names []string, err error) {
	entries := 0
	var visit func(name string, above []fs.FileInfo) error
	visit = func(name string, above []fs.FileInfo) error {
		info, err := os.Stat(filepath.Join(root, name))
		entries++
		if entries > maxFolderEntries {
			return fmt.Errorf("%s holds more than the limit of %d files; name a folder within it", root, maxFolderEntries)
		}
		if name != "" && (err != nil || !info.IsDir()) { // A broken link is an error only if it is wanted.
			names = append(names, name)
			return nil
		}
		isThis := func(folder fs.FileInfo) bool { return os.SameFile(folder, info) }
		if err != nil || len(above) > depth || slices.ContainsFunc(above, isThis) {
			return err
		}
		children, err := os.ReadDir(filepath.Join(root, name))
		for _, child := range children {
			if err == nil && !isHidden(child.Name()) {
				err = visit(path.Join(name, child.Name()), append(above, info))
			}
		}
		return err
	}
	err = visit("", nil)
	slices.Sort(names)
	return names, err
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") || name == "__MACOSX" }

// matchAll returns the names that each pattern matches in turn. Every pattern must match some.
func matchAll(patterns, names []string) (matched []string, _ error) {
	for _, pattern := range patterns {
		more := matching(path.Clean(pattern), names)
		if len(more) == 0 {
			return nil, fmt.Errorf("no file matches %q among %s", pattern, some(names))
		}
		matched = append(matched, more...)
	}
	return matched, nil
}

// matching returns the names that match a glob, in which ** stands for any number of folders.
func matching(pattern string, names []string) (matched []string) {
	parts := strings.Split(strings.ReplaceAll(pattern, "[!", "[^"), "/")
	for _, name := range names {
		if name == pattern || matches(parts, strings.Split(name, "/")) {
			matched = append(matched, name)
		}
	}
	return matched
}

// matches goes back only to the last **, and so never takes exponential time.
func matches(pattern, name []string) bool {
	afterStar, resume := -1, 0
	for p, n := 0, 0; n < len(name) || p < len(pattern); {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			p++
			afterStar, resume = p, n
		case p < len(pattern) && n < len(name) && matchesPart(pattern[p], name[n]):
			p, n = p+1, n+1
		case afterStar >= 0 && resume < len(name) && !isHidden(name[resume]):
			resume++
			p, n = afterStar, resume
		default:
			return false
		}
	}
	return true
}

func matchesPart(pattern, name string) bool {
	ok, _ := path.Match(pattern, name) // A malformed pattern matches nothing, which is reported.
	return ok && (!isHidden(name) || isHidden(pattern))
}

// some lists the first few names, for a message.
func some(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%.60q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%.60q", names)
}
