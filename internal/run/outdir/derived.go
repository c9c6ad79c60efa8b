package outdir

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/export"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// clearDerived deals with the merges and exports of the model that has just been replaced.
func (d Dir) clearDerived() error {
	if d.config.OverwriteOutputDir {
		if err := d.removeDerived(); err != nil {
			return err
		}
	}
	var left []string
	entries, err := os.ReadDir(d.Dir)
	for _, e := range entries {
		path := filepath.Join(d.Dir, e.Name())
		isDerived := filepath.Ext(path) == ".gguf" || e.Name() == MergedFolder && assemble.IsModel(path)
		if isDerived && !d.isOfThisRun(path) {
			left = append(left, path)
		}
	}
	if len(left) > 0 {
		d.at.Warning("the model that was just saved is newer than " + listOf(left) + "; merge or export it again")
	}
	return err
}

// removeDerived deletes those that are shoal's, and sets aside those that may be.
func (d Dir) removeDerived() error {
	own, doubtful := d.derived(d.ledger())
	own = slices.DeleteFunc(own, d.isOfThisRun)
	doubtful = slices.DeleteFunc(doubtful, d.isOfThisRun)
	if err := d.evict(doubtful); err != nil {
		return err
	}
	merged := filepath.Join(d.Dir, MergedFolder)
	lock := filepath.Join(merged, durable.LockFile)
	if slices.Contains(slices.Concat(own, doubtful), filepath.Join(merged, family.ConfigFile)) && exists(lock) {
		own = append(own, lock) // or the folder would stay
	}
	return d.remove(own)
}

// derived returns the files of the folder's merges, exports and answers. Where the ledger is incomplete, other files with the
// names that shoal gives by default are doubtful.
func (d Dir) derived(l *ledger) (own, doubtful []string) {
	own = l.ownFiles(mergeKind, exportKind, scoredKind)
	if !l.Incomplete {
		return own, nil
	}
	names := []string{"Modelfile"}
	for _, quant := range export.QuantNames() {
		names = append(names, FinalName+"-"+quant+".gguf")
	}
	for _, name := range names {
		if path := filepath.Join(d.Dir, name); exists(path) {
			doubtful = append(doubtful, path)
		}
	}
	doubtful = append(doubtful, filesOfModel(filepath.Join(d.Dir, MergedFolder))...)
	slices.Sort(doubtful)
	return own, slices.DeleteFunc(doubtful, func(path string) bool { return slices.Contains(own, path) })
}

// isOfThisRun reports whether a file was written while the run went on, as the export of one of its checkpoints is.
func (d Dir) isOfThisRun(path string) bool {
	file, errFile := os.Stat(path)
	start, errStart := os.Stat(filepath.Join(d.Dir, checkpoint.RunFile))
	return errFile == nil && errStart == nil && file.ModTime().After(start.ModTime())
}
