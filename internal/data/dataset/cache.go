package dataset

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/mapped"
)

const lockPollInterval = 50 * time.Millisecond

// A cacheError is a failure of the cache, which a run can do without, and not of the data.
type cacheError struct{ error }

// obtain returns the recipe's rows, and whether they were in the cache.
func (r *recipe) obtain(ctx context.Context) (s *store, cached bool, err error) {
	var key string
	if r.spec.CacheDir != "" {
		key, err = r.key(ctx)
		if err != nil {
			return nil, false, err
		}
	}
	if key != "" {
		s, cached, err = r.throughCache(ctx, filepath.Join(r.spec.CacheDir, key+".rows"))
		if _, failed := errors.AsType[cacheError](err); !failed {
			return s, cached, err
		}
		r.spec.notice("the rows stay in memory, because the cache cannot be used: %v; "+
			"set dataset_prepared_path to a folder that can be written", err)
	}
	s, err = r.makeInMemory(ctx)
	return s, false, err
}

// throughCache returns the entry at path, which it makes if need be. An entry appears whole or not at all, so the lock
// only saves ranks from doing the same work, and a file system without locks does no harm.
func (r *recipe) throughCache(ctx context.Context, path string) (s *store, cached bool, err error) {
	if s, err := mapStore(path); err == nil && r.confirms(ctx, s.Witnesses) {
		return s, true, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, false, cacheError{err}
	}
	lock := newMakingLock(path)
	defer lock.Close() //nolint:errcheck // It holds no data.
	if locked, _ := lock.TryLockContext(ctx, lockPollInterval); locked {
		removeDrafts(path)
	}
	switch s, err := mapStore(path); {
	case err == nil && r.confirms(ctx, s.Witnesses):
		return s, true, nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		r.spec.notice("tokenising again, as the cached %s cannot be used: %v", path, err)
	}
	s, err = r.makeEntry(ctx, path)
	return s, false, err
}

func mapStore(path string) (*store, error) {
	memory, err := mapped.Open(path)
	if err != nil {
		return nil, err
	}
	s, err := openStore(memory)
	if err != nil {
		memory.Close() // Windows would not let a new entry take the name.
		return nil, err
	}
	s.held = hold(path)
	return s, nil
}

// removeDrafts clears away what processes that died while making the entry at path left behind.
func removeDrafts(path string) {
	dir, entry := filepath.Split(path)
	files, _ := os.ReadDir(dir)
	for _, f := range files {
		if strings.HasPrefix(f.Name(), entry) && strings.HasSuffix(f.Name(), durable.DraftSuffix) && ownFile.MatchString(f.Name()) {
			_ = os.Remove(filepath.Join(dir, f.Name()))
		}
	}
}

// makeEntry does not wait for the disk: should the power fail, the checksum tells.
func (r *recipe) makeEntry(ctx context.Context, path string) (*store, error) {
	var drafts [2]*os.File
	for i := range drafts {
		file, err := os.Create(path + "." + rand.Text()[:8] + durable.DraftSuffix)
		if err != nil {
			return nil, cacheError{err}
		}
		defer os.Remove(file.Name()) //nolint:errcheck // A later run clears it away.
		defer file.Close()           //nolint:errcheck // It is closed already or about to be discarded.
		drafts[i] = file
	}
	out, index := drafts[0], drafts[1]
	// Writing at offsets leaves the index ready to be read from its start.
	if err := r.write(ctx, newStoreWriter(out, io.NewOffsetWriter(index, 0), index)); err != nil {
		return nil, err
	}
	if err := out.Close(); err != nil {
		return nil, cacheError{err}
	}
	if err := os.Rename(out.Name(), path); err != nil {
		return nil, cacheError{err}
	}
	s, err := mapStore(path)
	return s, asCacheError(err)
}

func asCacheError(err error) error {
	if err == nil {
		return nil
	}
	return cacheError{err}
}
