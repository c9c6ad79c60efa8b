package xla

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/base/host"
)

// CacheVariable names the folder of compiled programs, or is "off".
const CacheVariable = "SHOAL_XLA_CACHE"

// cacheBytes bounds the folder. It holds some hundred steps of large models.
const cacheBytes = 2 << 30

// A cache keeps compiled programs on disk, a file to each. A file starts with the hash of its key and its content, so one
// that is torn or misplaced counts as missing. It gets its name only when it is whole, so any number of processes may share
// the folder without a lock.
//
// The nil cache keeps nothing.
type cache struct {
	folder   string
	identity string // of all that the programs depend on, besides their sources
	limit    int64
}

func openCache(getenv func(string) string, identity string) *cache {
	folder, flags := cmp.Or(getenv(CacheVariable), host.CacheDir(getenv, "xla")), strings.TrimSpace(getenv(flagsVariable))
	flagsAreInAFile, dumps := flags != "" && flags[0] != '-', strings.Contains(flags, "xla_dump_to")
	if folder == "" || folder == "off" || flagsAreInAFile || dumps {
		return nil
	}
	return &cache{folder: folder, identity: identity, limit: cacheBytes}
}

// key returns the name of a program's file.
func (c *cache) key(module, options []byte) string {
	if c == nil {
		return ""
	}
	const format = 1
	return hex.EncodeToString(digest(fmt.Append(nil, format), []byte(c.identity), options, module)) + ".xla"
}

func digest(parts ...[]byte) []byte {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintln(h, len(part)) // a hash takes all that is written
		h.Write(part)
	}
	return h.Sum(nil)
}

// get returns an entry, or nil.
func (c *cache) get(key string) []byte {
	if c == nil {
		return nil
	}
	path := filepath.Join(c.folder, key)
	file, err := os.ReadFile(path)
	if err != nil || len(file) < sha256.Size || !bytes.Equal(file[:sha256.Size], digest([]byte(key), file[sha256.Size:])) {
		return nil
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // without this, it is only dropped sooner
	return file[sha256.Size:]
}

// put adds what content returns, and then drops the entries that were used longest ago until the rest fit.
func (c *cache) put(key string, content func() ([]byte, error)) error {
	if c == nil {
		return nil
	}
	entry, err := content()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.folder, 0o700); err != nil { // programs are code, which nobody else may change
		return err
	}
	draft, err := os.CreateTemp(c.folder, key+".*")
	if err != nil {
		return withoutName(err)
	}
	_, err = draft.Write(append(digest([]byte(key), entry), entry...))
	err = cmp.Or(err, draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), filepath.Join(c.folder, key))
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // the first failure is the one to report
		return withoutName(err)
	}
	c.trim()
	return nil
}

// withoutName leaves only the folder of the file in an error, so that all such failures make one message.
func withoutName(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", filepath.Dir(failure.Path), failure.Err)
	}
	return err
}

// ownFile matches entries, and the drafts that a killed process leaves. Nothing else in the folder is ever deleted.
var ownFile = regexp.MustCompile(`^[0-9a-f]{64}\.xla(\.\d+)?$`)

// trim passes over what it cannot list or delete, which another process has just deleted.
func (c *cache) trim() {
	entries, _ := os.ReadDir(c.folder)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && ownFile.MatchString(entry.Name()) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range files {
		const block = 4096 // that the smallest file takes, which also bounds their number
		total += max(file.Size(), block)
		if total > c.limit {
			_ = os.Remove(filepath.Join(c.folder, file.Name()))
		}
	}
}

// processorFlags returns the instruction sets that Linux lists for the first processor.
func processorFlags() string {
	text, _ := os.ReadFile("/proc/cpuinfo") // without it, Go's own shorter list must do
	return string(regexp.MustCompile(`(?m)^(flags|Features)\s*:.*$`).Find(text))
}
