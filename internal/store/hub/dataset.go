package hub

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
)

const maxListingBytes = 64 << 20

// A Dataset is one commit of a data set on the Hub.
type Dataset struct {
	Commit string
	Files  []string // sorted, with slashes

	snapshot *snapshot
}

// listing is the part that shoal needs of the Hub's description of a revision.
type listing struct {
	Commit string `json:"sha"`
	Files  []struct {
		Name string `json:"rfilename"`
	} `json:"siblings"`
}

// ResolveDataset lists the files of a data set at a branch, tag or commit ("" means main). It downloads none.
func ResolveDataset(ctx context.Context, id, revision string, options Options) (*Dataset, error) {
	if !IsRepoID(id) {
		return nil, errors.New("not a Hub id like tatsu-lab/alpaca")
	}
	c, err := newClient(options.WithDefaults())
	if err != nil {
		return nil, err
	}
	s, err := c.newSnapshot(c.repo("datasets", id, "datasets/"+id), revision)
	if err != nil {
		return nil, err
	}
	s.streamed = true
	names, whole := s.cachedFiles()
	err = s.resolve("files", len(names) > 0, func(attempts int) (string, error) {
		l, err := s.list(ctx, attempts)
		if err == nil {
			names, whole = l.names(), true
		}
		return l.Commit, err
	})
	if err != nil {
		return nil, err
	}
	if !whole {
		c.Notice(fmt.Sprintf("%s: the Hub cannot be asked for the list of files, so the data set is "+
			"taken to have only the %d files that are cached", id, len(names)))
	} else if s.unreachable == nil {
		s.saveListing(names)
	}
	return &Dataset{Commit: s.commit, Files: names, snapshot: s}, nil
}

// Fetch returns the path of one of the files, which it downloads unless it is in the cache.
func (d *Dataset) Fetch(ctx context.Context, name string) (string, error) {
	s := d.snapshot
	if err := s.fetch(ctx, name); err != nil {
		return "", fmt.Errorf("data set %s: %w", s.id, err)
	}
	return s.path(name), nil
}

func (s *snapshot) list(ctx context.Context, attempts int) (l listing, err error) {
	address := s.client.endpoint.JoinPath("api", s.page, "revision", url.PathEscape(s.revision)).String()
	err = s.client.ask(ctx, http.MethodGet, address, attempts, func(response *http.Response) error {
		text, err := io.ReadAll(io.LimitReader(response.Body, maxListingBytes+1))
		switch {
		case err != nil:
			return networkFailure(response.Request.Context(), err)
		case len(text) > maxListingBytes:
			return fmt.Errorf("the list of files is over the limit of %d MiB; download those you need", maxListingBytes>>20)
		case json.Unmarshal(text, &l) != nil || !commitPattern.MatchString(l.Commit):
			return &transient{cause: errors.New("the answer is not a list of files; check HF_ENDPOINT and any proxy")}
		}
		return nil
	})
	return l, err
}

func (l listing) names() (names []string) {
	for _, f := range l.Files {
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *snapshot) listingPath() string { return filepath.Join(s.root, ".files", s.commit+".json") }

// saveListing records the commit and its files for use without a network. A read-only cache does without.
func (s *snapshot) saveListing(names []string) {
	if text, err := json.Marshal(names); err == nil && placeText(s.listingPath(), string(text)) == nil {
		_ = s.saveRef()
	}
}

// cachedFiles returns the names of the commit's files. If another program filled the cache they are not known, and it
// returns those that are there.
func (s *snapshot) cachedFiles() (names []string, whole bool) {
	if s.commit == "" {
		return nil, false
	}
	if text, err := os.ReadFile(s.listingPath()); err == nil && json.Unmarshal(text, &names) == nil {
		return names, true
	}
	names = nil
	_ = fs.WalkDir(os.DirFS(s.dir()), ".", func(name string, _ fs.DirEntry, err error) error {
		if isFile(s.path(name)) {
			names = append(names, name)
		}
		return err
	})
	slices.Sort(names)
	return names, false
}
