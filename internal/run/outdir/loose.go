package outdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/host"
)

// A Loose file is one whose place the user may choose.
type Loose struct {
	Path string

	dir  Dir
	kind kind
}

// Export returns the file of an export.
func (d Dir) Export(path string) Loose { return Loose{Path: path, dir: d, kind: exportKind} }

// Dump returns the file of a dump of rows. It is no part of the output folder, wherever it lies.
func (d Dir) Dump(path string) Loose { return Loose{Path: path, dir: d, kind: dumpKind} }

// Answers returns a file of a model's answers, which is kept as a dump is.
func (d Dir) Answers(path string) Loose { return Loose{Path: path, dir: d, kind: answersKind} }

// place returns the file's ledger, and its path as that ledger spells it.
func (f Loose) place() (*ledger, string) {
	if f.kind == dumpKind || f.kind == answersKind { // These are written through a link, whereas the others replace it.
		return userLedger(f.dir.Disk), host.RealPath(f.Path)
	}
	path := host.RealPlace(f.Path)
	if name, err := filepath.Rel(host.RealPath(f.dir.Dir), path); err == nil && filepath.IsLocal(name) {
		return f.dir.ledger(), filepath.Join(f.dir.Dir, name)
	}
	return userLedger(f.dir.Disk), path
}

// Check returns an error unless the file can be written without losing anything.
func (f Loose) Check() error {
	if err := f.dir.checkInputs(f.Path); err != nil {
		return fmt.Errorf("%w; choose another name", err)
	}
	if f.isStranger() && !f.mayBeEarlierExport() {
		return fmt.Errorf("%s would be lost, and it is not an earlier %s as shoal wrote it; "+
			"choose another name, or remove it", f.Path, f.kind)
	}
	return nil
}

func (f Loose) isStranger() bool {
	info, err := os.Stat(f.Path)
	if err != nil || info.Mode().IsRegular() && info.Size() == 0 { // as mktemp leaves it
		return false
	}
	l, path := f.place()
	return !l.owns(f.kind, path)
}

// mayBeEarlierExport reports whether the file may be from before the folder had a ledger.
func (f Loose) mayBeEarlierExport() bool {
	l, _ := f.place()
	return l.Incomplete && strings.HasSuffix(f.Path, ".gguf")
}

// Clear makes way for a file that has passed its check.
func (f Loose) Clear() error {
	if _, path := f.place(); f.isStranger() && f.mayBeEarlierExport() {
		return f.dir.evict([]string{path})
	}
	return nil
}

// Record notes that shoal has written the file, so that it may write it again. The file is whole either way, so a
// failure only warns.
func (f Loose) Record() {
	l, path := f.place()
	if err := l.record(f.kind, path); err != nil {
		f.dir.at.Warning(fmt.Sprintf("cannot note that shoal wrote %s, so it will not be replaced: %v", f.Path, err))
	}
}
