package dataset

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/shoal/shoal/internal/base/durable"
)

// cacheBytes bounds a cache's folder. It holds some five billion tokens.
const cacheBytes = 20 << 30

// ownFile matches an entry, its lock and its drafts, and captures the entry's name. The folder may be the user's, so
// nothing else in it is ever deleted.
var ownFile = regexp.MustCompile(`^([0-9a-f]{64}\.rows)(?:\.lock|\.\w{8}` + regexp.QuoteMeta(durable.DraftSuffix) + `)?$`)

// An entry is the files of one key.
type entry struct {
	path    string
	drafted bool
	bytes   int64
	used    time.Time // zero if it was never finished
}

// listEntries returns those in dir, with the latest used first. It passes over what another process has just deleted.
func listEntries(dir string) []*entry {
	files, _ := os.ReadDir(dir)
	entries := map[string]*entry{}
	for _, file := range files {
		match := ownFile.FindStringSubmatch(file.Name())
		if match == nil || !file.Type().IsRegular() {
			continue
		}
		e := entries[match[1]]
		if e == nil {
			e = &entry{path: filepath.Join(dir, match[1])}
			entries[match[1]] = e
		}
		if filepath.Ext(file.Name()) == durable.DraftSuffix {
			e.drafted = true
		} else if info, err := file.Info(); err == nil && file.Name() == match[1] {
			e.bytes, e.used = info.Size(), info.ModTime()
		}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b *entry) int { return b.used.Compare(a.used) })
}

// trim deletes the entries that were used longest ago until the rest fit in limit bytes, and what processes that died
// or failed left behind. It leaves all that a running job holds, and so all on a file system without locks.
func trim(dir string, limit int64) {
	var total int64
	for _, e := range listEntries(dir) {
		const leastBytes = 1 << 20 // which bounds the number of files too
		unfinished := e.used.IsZero()
		if !unfinished {
			total += max(e.bytes, leastBytes)
		}
		surplus := !unfinished && total > limit
		if surplus || unfinished || e.drafted {
			e.tidy(surplus)
		}
	}
}

// tidy deletes the drafts, a surplus entry, and a lock that has no entry, unless a process is making that entry.
func (e *entry) tidy(surplus bool) {
	making := newMakingLock(e.path)
	if locked, _ := making.TryLock(); !locked {
		return
	}
	if e.drafted {
		removeDrafts(e.path)
	}
	if surplus && !inUse(e.path) {
		_ = os.Remove(e.path)
	}
	_ = making.Close() // Windows cannot delete an open file.
	if _, err := os.Stat(e.path); err != nil {
		_ = os.Remove(making.Path())
	}
}

// newMakingLock returns the lock that a process holds while it makes the entry at path.
func newMakingLock(path string) *flock.Flock {
	return flock.New(path+".lock", flock.SetPermissions(0o664))
}

// hold marks the entry at path as just used, and keeps [trim] from it for as long as the result is reachable. A map
// outlasts its file on a local disk, but not if another host deletes the file from a shared one.
func hold(path string) *flock.Flock {
	_ = os.Chtimes(path, time.Time{}, time.Now()) // Without this, it is only deleted sooner.
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryRLock() // Where there are no locks, nothing is deleted.
	return lock
}

func inUse(path string) bool {
	lock := flock.New(path, flock.SetFlag(os.O_RDWR)) // NFS gives an exclusive lock only to a writer.
	defer lock.Close()                                //nolint:errcheck // Nothing was written.
	locked, _ := lock.TryLock()
	return !locked
}
