package hub

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
)

const (
	maxListingBytes = 64 << 20
	// treePage is how many files and folders the Hub describes in one answer.
	treePage = 1000
)

var errNoListing = errors.New("the answer is not a list of files; check HF_ENDPOINT and any proxy")

// list asks the Hub for the commit that a revision names, and for the sorted names of its files.
func (s *snapshot) list(ctx context.Context, revision string, p patience) (commit string, names []string, _ error) {
	var listing struct {
		Commit string `json:"sha"`
		Files  []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	address := s.api.JoinPath("revision", url.PathEscape(revision)).String()
	if err := s.client.getJSON(ctx, address, p, &listing); err != nil {
		return "", nil, err
	}
	if !commitPattern.MatchString(listing.Commit) {
		return "", nil, fmt.Errorf("%w at %s (%w)", ErrUnreachable, s.api.Host, errNoListing)
	}
	for _, f := range listing.Files {
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return listing.Commit, slices.Compact(names), nil
}

func (c *client) getJSON(ctx context.Context, address string, p patience, answer any) error {
	return c.ask(ctx, http.MethodGet, address, p, func(response *http.Response) error {
		text, err := io.ReadAll(io.LimitReader(response.Body, maxListingBytes+1))
		switch {
		case err != nil:
			return networkFailure(response.Request.Context(), err)
		case len(text) > maxListingBytes:
			return fmt.Errorf("the list of files is over the limit of %d MiB; download those you need", maxListingBytes>>20)
		case json.Unmarshal(text, answer) != nil:
			return fmt.Errorf("%w at %s (%w)", ErrUnreachable, c.endpoint.Host, errNoListing)
		}
		return nil
	})
}

// A tree is the list of a commit's files as huggingface_hub caches it.
type tree struct {
	Version int                 `json:"format_version"`
	Files   map[string]treeFile `json:"files"`
}

const treeVersion = 1

type treeFile struct {
	Size      int64  `json:"size"`
	BlobID    string `json:"blob_id"`
	LFSSHA256 string `json:"lfs_sha256,omitzero"`
	LFSSize   *int64 `json:"lfs_size,omitzero"`
}

func (s *snapshot) treePath() string  { return filepath.Join(s.root, "trees", s.commit+".json") }
func (s *snapshot) namesPath() string { return filepath.Join(s.root, ".files", s.commit+".json") }

// cachedListing returns the sorted names of all the commit's files, or nil if the cache does not know them.
func (s *snapshot) cachedListing() (names []string) {
	var t tree
	if readJSON(s.treePath(), &t) && t.Version == treeVersion && len(t.Files) > 0 {
		return slices.Sorted(maps.Keys(t.Files))
	}
	if !readJSON(s.namesPath(), &names) {
		return nil
	}
	return names
}

func readJSON(path string, value any) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // read only
	return json.UnmarshalRead(io.LimitReader(file, maxListingBytes), value) == nil
}

func placeJSON(path string, value any) error {
	text, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return err
	}
	return placeText(path, string(text))
}

// saveTree records the commit's files where huggingface_hub looks for them, so that it does not take the part that
// shoal has downloaded for the whole. That needs their sizes and ids too, which are asked for if one answer holds all.
func (s *snapshot) saveTree(ctx context.Context) {
	var entries []struct {
		Type string `json:"type"`
		Path string `json:"path"`
		ID   string `json:"oid"`
		Size int64  `json:"size"`
		LFS  struct {
			ID   string `json:"oid"`
			Size *int64 `json:"size"`
		} `json:"lfs"`
	}
	address := s.api.JoinPath("tree", s.commit).String() + "?recursive=true"
	if len(s.listing) > treePage || s.client.getJSON(ctx, address, hasty, &entries) != nil {
		return
	}
	t := tree{treeVersion, map[string]treeFile{}}
	for _, e := range entries {
		if e.Type == "file" && e.ID != "" {
			t.Files[e.Path] = treeFile{e.Size, e.ID, e.LFS.ID, e.LFS.Size}
		}
	}
	if slices.Equal(slices.Sorted(maps.Keys(t.Files)), s.listing) {
		_ = placeJSON(s.treePath(), t) // A read-only cache does without.
	}
}

// cachedFiles returns the sorted names of the commit's files that are in the cache.
func (s *snapshot) cachedFiles() (names []string) {
	if s.commit == "" {
		return nil
	}
	_ = fs.WalkDir(os.DirFS(s.dir()), ".", func(name string, _ fs.DirEntry, err error) error {
		if isFile(s.path(name)) {
			names = append(names, name)
		}
		return err
	})
	slices.Sort(names)
	return names
}
