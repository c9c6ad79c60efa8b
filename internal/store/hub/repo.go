package hub

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Whatever becomes part of a path in the cache must match one of these first.
var (
	repoIDPattern = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern   = regexp.MustCompile(`^[\w-]{1,128}$`)
)

// IsRepoID reports whether name has the form of a Hub id, such as org/name.
func IsRepoID(name string) bool {
	return repoIDPattern.MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..")
}

// isRelativeName reports whether a revision or file name stays below any folder it is joined to.
func isRelativeName(name string) bool {
	return name != "." && fs.ValidPath(name) && filepath.IsLocal(name) && !strings.ContainsAny(name, "\\:\x00")
}

// repo is where one repository lives, on the Hub and in the cache:
//
//	models--ORG--NAME/blobs/ETAG              contents; ETAG.incomplete while downloading
//	models--ORG--NAME/refs/REVISION           the commit that a branch or tag last named
//	models--ORG--NAME/snapshots/COMMIT/FILE   a link to a blob
//	models--ORG--NAME/.no_exist/COMMIT/FILE   marks a file that the commit lacks
//	models--ORG--NAME/trees/COMMIT.json       the commit's files, with their sizes and ids
//	models--ORG--NAME/.files/COMMIT.json      their names alone; this is shoal's own
//	.locks/models--ORG--NAME/ETAG.lock        held while a blob is written
//
// A data set's folder starts with datasets-- instead.
type repo struct {
	id       string
	page     string // its path on the Hub
	url, api *url.URL
	root     string
	lockDir  string
}

func (c *client) repo(kind, id, page string) repo {
	folder := kind + "--" + strings.ReplaceAll(id, "/", "--")
	return repo{
		id:      id,
		page:    page,
		url:     c.endpoint.JoinPath(page),
		api:     c.endpoint.JoinPath("api", kind, id),
		root:    filepath.Join(c.cacheDir, folder),
		lockDir: filepath.Join(c.cacheDir, ".locks", folder),
	}
}

func (r repo) fileURL(revision, name string) string {
	escapedName := (&url.URL{Path: name}).EscapedPath()
	return r.url.JoinPath("resolve", url.PathEscape(revision), escapedName).String()
}

func (r repo) blobPath(etag string) string    { return filepath.Join(r.root, "blobs", etag) }
func (r repo) refPath(revision string) string { return filepath.Join(r.root, "refs", revision) }

// cachedCommit returns the commit that a revision last named, or "".
func (r repo) cachedCommit(revision string) string {
	if commitPattern.MatchString(revision) {
		return revision
	}
	text, _ := os.ReadFile(r.refPath(revision))
	return commitPattern.FindString(strings.TrimSpace(string(text)))
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// place puts what create makes at path in one step, so that other processes see all of it or none.
func place(path string, create func(draft string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return cacheError(err)
	}
	draft := path + "." + rand.Text()[:8] + ".tmp"
	err := create(draft)
	if err == nil {
		err = os.Rename(draft, path)
	}
	_ = os.Remove(draft) // normally gone by now
	return cacheError(err)
}

func placeText(path, text string) error {
	return place(path, func(draft string) error { return os.WriteFile(draft, []byte(text), 0o666) })
}

// placeLink points path at blob, with a hard link where symbolic ones need privileges or are not wanted.
func (c *client) placeLink(path, blob string) error {
	return place(path, func(draft string) error {
		target, err := filepath.Rel(filepath.Dir(path), blob)
		if err != nil || c.noSymlinks || os.Symlink(target, draft) != nil {
			return os.Link(blob, draft)
		}
		return nil
	})
}

func cacheError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write to the model cache (HF_HUB_CACHE moves it): %w", err)
}
