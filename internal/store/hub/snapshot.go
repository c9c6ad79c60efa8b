package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

var (
	errNoFile   = errors.New("no such file")
	errUncached = errors.New("not in the cache")
)

// snapshot fetches the files of one commit of a repository.
type snapshot struct {
	repo
	client      *client
	revision    string
	commit      string
	listing     []string // the sorted names of all the commit's files, or nil if they are not known
	streamed    bool     // no file is read whole, so any may be large
	unreachable error    // why only the cache can be used; nil when the Hub answers
}

func (c *client) newSnapshot(r repo, revision string) (*snapshot, error) {
	revision = cmp.Or(revision, "main")
	if !isRelativeName(revision) {
		return nil, fmt.Errorf("revision %q is not a branch, tag or commit", revision)
	}
	s := &snapshot{repo: r, client: c, revision: revision}
	s.moveTo(r.cachedCommit(revision))
	return s, nil
}

func (s *snapshot) moveTo(commit string) {
	if commit != s.commit {
		s.commit = commit
		s.listing = s.cachedListing()
	}
}

// pin resolves the revision to a commit by fetching a file that the repository must have.
func (s *snapshot) pin(ctx context.Context, required string, p patience) error {
	file, err := s.client.lookup(ctx, s.fileURL(s.revision, required), p)
	if err := s.settle(required, isFile(s.path(required)), file.commit, err); err != nil || s.unreachable != nil {
		return err
	}
	return s.store(ctx, required, file)
}

// settle takes the commit that the Hub gave when it was asked about subject, or its error. If the Hub is unreachable,
// it settles for the commit that the cache knows, provided that is usable.
func (s *snapshot) settle(subject string, usable bool, commit string, err error) error {
	cached := s.commit != "" && usable
	var refused *refusal
	switch {
	case err == nil && commitPattern.MatchString(s.revision) && commit != s.revision:
		return fmt.Errorf("the server offers commit %s in place of %s; check HF_ENDPOINT", commit, s.revision)
	case err == nil:
		s.moveTo(commit)
	case errors.Is(err, ErrUnreachable) && cached:
		s.client.Notice(fmt.Sprintf("%v; using the cached copy of %s (commit %.7s)", err, s.id, s.commit))
		s.unreachable = err
		return nil
	case errors.Is(err, ErrUnreachable):
		return fmt.Errorf("not a local folder and not cached at revision %q, and %w", s.revision, err)
	case errors.As(err, &refused):
		err = fmt.Errorf("%w: %s", err, s.remedy(refused, subject))
		if cached {
			err = fmt.Errorf("%w; or set HF_HUB_OFFLINE=1 to use the cached copy", err)
		}
	}
	return err
}

func (s *snapshot) dir() string { return filepath.Join(s.root, "snapshots", s.commit) }

func (s *snapshot) path(name string) string { return filepath.Join(s.dir(), name) }

func (s *snapshot) absencePath(name string) string {
	return filepath.Join(s.root, ".no_exist", s.commit, name)
}

// saveRef records the commit under its revision, for use without a network.
func (s *snapshot) saveRef() error {
	if s.cachedCommit(s.revision) == s.commit {
		return nil
	}
	return placeText(s.refPath(s.revision), s.commit)
}

// fetch makes a file appear in the snapshot's folder. The error wraps errNoFile if the
// commit lacks the file, and errUncached if only the unreachable Hub could tell.
func (s *snapshot) fetch(ctx context.Context, name string) error {
	if !isRelativeName(name) {
		return fmt.Errorf("%q is not a valid file name", name)
	}
	if isFile(s.path(name)) {
		return nil
	}
	file, err := s.lookup(ctx, name)
	if err != nil {
		return err
	}
	return s.store(ctx, name, file)
}

// insist fetches what a run cannot do without. If the cache lacks it, and stood in only because the Hub was busy, it
// waits for the Hub after all.
func (s *snapshot) insist(fetch func() error) error {
	err := fetch()
	if errors.Is(err, errUncached) && isBusy(s.unreachable) {
		s.unreachable = nil
		return fetch()
	}
	return err
}

// exists reports whether the commit is known to have a file, without downloading it.
func (s *snapshot) exists(ctx context.Context, name string) bool {
	_, err := s.lookup(ctx, name)
	return err == nil || isFile(s.path(name)) || slices.Contains(s.listing, name)
}

func (s *snapshot) lookup(ctx context.Context, name string) (remoteFile, error) {
	absent := fmt.Errorf("%s: %w in commit %.7s", name, errNoFile, s.commit)
	if isFile(s.absencePath(name)) || s.unreachable != nil && s.listing != nil && !slices.Contains(s.listing, name) {
		return remoteFile{}, absent
	}
	if s.unreachable != nil {
		return remoteFile{}, fmt.Errorf("%s is %w, and %w", name, errUncached, s.unreachable)
	}
	file, err := s.client.lookup(ctx, s.fileURL(s.commit, name), patient)
	var refused *refusal
	if errors.As(err, &refused) && refused.meansNoFile() {
		// A mirror's bare 404 may be passing, so only the Hub's own word is remembered.
		if refused.code == codeNoFile {
			_ = placeText(s.absencePath(name), "") // saves a request; a read-only cache does without
		}
		return remoteFile{}, absent
	}
	return file, s.explain(name, err)
}

// store downloads a file that was looked up, unless the cache has its contents already.
func (s *snapshot) store(ctx context.Context, name string, file remoteFile) error {
	if hasSize(s.path(name), file.size) {
		return nil
	}
	if file.size > maxSideFileBytes && !s.streamed && !strings.HasSuffix(name, ".safetensors") {
		return fmt.Errorf("%s: %d bytes are over the limit of %d for such a file", name, file.size, maxSideFileBytes)
	}
	d := download{client: s.client, remoteFile: file, name: name, url: s.fileURL(s.commit, name)}
	blob := s.blobPath(file.etag)
	if err := d.save(ctx, blob, filepath.Join(s.lockDir, file.etag+".lock")); err != nil {
		return s.explain(name, err)
	}
	return s.client.placeLink(s.path(name), blob)
}

// explain adds the file's name to an error, and the remedy to a refusal.
func (s *snapshot) explain(name string, err error) error {
	if err == nil {
		return nil
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		return fmt.Errorf("%s: %w: %s", name, err, s.remedy(refused, name))
	}
	return fmt.Errorf("%s: %w", name, err)
}
