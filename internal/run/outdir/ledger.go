package outdir

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/textfile"
)

const (
	// LedgerFile lists the files in a folder that shoal wrote. Nothing else there is ever replaced or removed.
	LedgerFile     = ".written.json"
	maxLedgerBytes = 16 << 20

	// anyContent is the stamp of a log that is still being written.
	anyContent = "any"
)

// A kind is what a file was written as. Only a file of the same kind may replace it.
type kind string

const (
	logKind     kind = "log"
	modelKind   kind = "model"
	mergeKind   kind = "merge"
	exportKind  kind = "export"
	dumpKind    kind = "dump"
	answersKind kind = "file of answers"
	scoredKind  kind = "file of scored answers"
)

// A ledger tells the files that shoal wrote, and that nobody has changed since, from all others, which are strangers.
type ledger struct {
	Files []entry `json:"files"`
	// Incomplete says that the folder was begun by a release that kept no ledger, so a stranger may be shoal's after all.
	Incomplete bool `json:"incomplete,omitzero"`

	disk durable.Disk
	path string
	root string // what the names are relative to, or empty if they are absolute
}

type entry struct {
	Name  string `json:"name"`
	Kind  kind   `json:"kind"`
	Stamp string `json:"stamp"`
}

// ledger returns the folder's ledger as it is now.
func (d Dir) ledger() *ledger {
	l := &ledger{disk: d.Disk, path: filepath.Join(d.Dir, LedgerFile), root: d.Dir}
	if !l.read() && d.Run().Identity != nil {
		l.Incomplete = true
		for _, path := range d.usualLogs() {
			l.Files = append(l.Files, entry{l.name(path), logKind, anyContent})
		}
	}
	return l
}

// userLedger returns the ledger of the files that belong to no output folder. It is kept out of the user's folders.
func userLedger(disk durable.Disk) *ledger {
	l := &ledger{disk: disk, path: host.CacheDir(os.Getenv, "written.json")}
	l.read()
	return l
}

// read reports whether there is a ledger to read. Without one every file is a stranger, which is the safe mistake.
func (l *ledger) read() bool {
	text, err := textfile.Read(l.path, maxLedgerBytes)
	return err == nil && json.Unmarshal(text, l, jsontext.AllowInvalidUTF8(true)) == nil
}

func (l *ledger) name(path string) string {
	if l.root != "" {
		path, _ = filepath.Rel(l.root, path) // it was made by joining
	}
	return filepath.ToSlash(path)
}

func (l *ledger) pathOf(e entry) string { return filepath.Join(l.root, e.Name) }

// owns reports whether the file at path is as shoal wrote it, as that kind.
func (l *ledger) owns(k kind, path string) bool {
	name := l.name(path)
	if !slices.ContainsFunc(l.Files, func(e entry) bool { return e.Name == name }) {
		return false
	}
	return k == logKind && slices.Contains(l.Files, entry{name, k, anyContent}) ||
		slices.Contains(l.Files, entry{name, k, stamp(path)})
}

// strangers returns those of the paths where there is something that the ledger does not own.
func (l *ledger) strangers(k kind, paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !exists(path) || l.owns(k, path) })
}

// ownFiles returns the paths in the folder that the ledger owns as any of the kinds.
func (l *ledger) ownFiles(kinds ...kind) (paths []string) {
	for _, e := range l.Files {
		if path := l.pathOf(e); slices.Contains(kinds, e.Kind) && filepath.IsLocal(e.Name) && l.owns(e.Kind, path) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// forget drops what the ledger knows of a path.
func (l *ledger) forget(path string) {
	name := l.name(path)
	l.Files = slices.DeleteFunc(l.Files, func(e entry) bool { return e.Name == name })
}

// record notes files that shoal has just written.
func (l *ledger) record(k kind, paths ...string) error {
	for _, path := range paths {
		l.forget(path)
	}
	return l.save(k, paths, stamp)
}

// save writes the ledger with a new entry for each path. Other entries stay for as long as their files do.
func (l *ledger) save(k kind, paths []string, stampOf func(path string) string) error {
	l.Files = slices.DeleteFunc(l.Files, func(e entry) bool { return e.Stamp != anyContent && !exists(l.pathOf(e)) })
	for _, path := range paths {
		if e := (entry{l.name(path), k, stampOf(path)}); e.Stamp != "" && !slices.Contains(l.Files, e) {
			l.Files = append(l.Files, e)
		}
	}
	if l.path == "" {
		return errors.New("there is no home folder to keep the note in")
	}
	text, err := json.Marshal(l, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(l.disk, filepath.Dir(l.path)); err != nil {
		return err
	}
	return durable.Replace(l.disk, l.path, bytes.NewReader(append(text, '\n')))
}

// stamp describes a regular file by its size and a checksum, which for a large file covers evenly spaced parts of it.
// Unlike a time, that survives copying the folder. It is empty for anything else, and for a file that cannot be read.
func stamp(path string) string {
	const parts, partBytes = 32, 1 << 20
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	var sections []io.Reader
	sum, stride := crc32.New(crc32.MakeTable(crc32.Castagnoli)), max(partBytes, info.Size()/parts)
	for offset := int64(0); offset < info.Size(); offset += stride {
		sections = append(sections, io.NewSectionReader(file, offset, partBytes))
	}
	_, err = io.Copy(sum, io.MultiReader(sections...))
	if errors.Join(err, file.Close()) != nil {
		return ""
	}
	return fmt.Sprintf("%d bytes, %08x", info.Size(), sum.Sum32())
}

// exists counts a link to nothing, too.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
