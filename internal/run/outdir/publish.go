package outdir

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/store/hub"
)

const (
	// MergedFolder is the folder within output_dir that gets a merged model.
	MergedFolder = "merged"
	// modelDraft is the folder in which a model is written, inside the one that it is for.
	modelDraft = ".model" + durable.DraftSuffix
)

// SaveModel puts the run's result into the folder, with the record of what made it. See [weights.Output.Write] for
// the runner.
func (d Dir) SaveModel(ctx context.Context, o weights.Output, made provenance.Record, runner *engine.Runner) error {
	if err := d.publish(ctx, d.Dir, modelKind, o, made, runner); err != nil {
		return err
	}
	return d.clearDerived()
}

// ClaimMerged locks the folder of the merged model, and refuses to lose what is in it.
func (d Dir) ClaimMerged() (release func() error, err error) {
	dir, l := filepath.Join(d.Dir, MergedFolder), d.ledger()
	old := l.modelFiles(dir, false)
	if err := d.checkInputs(old...); err != nil {
		return nil, d.errorf("%w; choose another folder", err)
	}
	if !d.config.OverwriteOutputDir && !l.Incomplete {
		if err := d.refuse(l.strangers(mergeKind, old)); err != nil {
			return nil, err
		}
	}
	return d.lock(dir)
}

// SaveMerged writes a merged model with the record of its adapter, and returns its folder.
func (d Dir) SaveMerged(ctx context.Context, o weights.Output, made provenance.Record) (string, error) {
	dir := filepath.Join(d.Dir, MergedFolder)
	return dir, d.publish(ctx, dir, mergeKind, o, made, nil)
}

// publish puts a model or an adapter into dir. An earlier one stays as it is until all of the new one is on the disk,
// and no crash leaves a mix that would load.
func (d Dir) publish(
	ctx context.Context, dir string, k kind, o weights.Output, made provenance.Record, runner *engine.Runner,
) error {
	draft := filepath.Join(dir, modelDraft)
	err := d.startDraft(draft, dir, made)
	if err == nil {
		err = o.Write(ctx, draft, dir, runner)
	}
	if err != nil {
		_ = d.Disk.Remove(draft) // to free its space; the first failure is the one to report
		return fmt.Errorf("saving the model: %w", err)
	}
	if err := d.adopt(draft, dir, k, o.HasBase()); err != nil {
		return fmt.Errorf("moving the saved model out of %s: %w", draft, err)
	}
	return nil
}

func (d Dir) startDraft(draft, home string, made provenance.Record) error {
	if err := d.Disk.Remove(draft); err != nil {
		return err
	}
	if err := durable.MkdirAll(d.Disk, draft); err != nil || made.Identity == nil {
		return err
	}
	text, err := made.Encode(home)
	if err != nil {
		return err
	}
	return durable.Write(d.Disk, filepath.Join(draft, provenance.File), durable.Bytes(text))
}

// adopt replaces the model in dir with that in draft. The file that makes a folder a model goes first, and comes last.
func (d Dir) adopt(draft, dir string, k kind, hasBase bool) error {
	sources := map[string]string{}
	var fresh []string
	err := fs.WalkDir(os.DirFS(draft), ".", func(name string, e fs.DirEntry, err error) error {
		if path := filepath.Join(dir, name); err == nil && !e.IsDir() {
			fresh, sources[path] = append(fresh, path), filepath.Join(draft, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	l := d.ledger()
	if err := d.removeModel(l, k, dir, l.modelFiles(dir, hasBase)); err != nil {
		return err
	}
	if err := l.save(k, fresh, func(path string) string { return stamp(sources[path]) }); err != nil {
		return err
	}
	marks, others := splitMarks(dir, fresh)
	for _, paths := range [][]string{others, marks} {
		for _, path := range paths {
			if err := d.move(sources[path], path); err != nil {
				return err
			}
		}
		if err := d.syncFolders(paths...); err != nil {
			return err
		}
	}
	return d.Disk.Remove(draft)
}

// removeModel clears away all the files of an earlier model, or two models' files would be mixed.
func (d Dir) removeModel(l *ledger, k kind, dir string, paths []string) error {
	strangers := l.strangers(k, paths)
	own := slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(strangers, path) })
	marks, others := splitMarks(dir, own)
	if err := d.remove(marks); err != nil {
		return err
	}
	if err := d.evict(slices.Concat(splitMarks(dir, strangers))); err != nil {
		return err
	}
	return d.remove(others)
}

// splitMarks tells the files that make dir a model or an adapter from the others.
func splitMarks(dir string, paths []string) (marks, others []string) {
	for _, path := range paths {
		if path == filepath.Join(dir, family.ConfigFile) || path == filepath.Join(dir, peft.ConfigFile) {
			marks = append(marks, path)
		} else {
			others = append(others, path)
		}
	}
	return marks, others
}

// modelFiles returns the files that a new model in dir displaces. hasBase says that it comes with a base folder.
func (l *ledger) modelFiles(dir string, hasBase bool) []string {
	base := filesOfModel(filepath.Join(dir, weights.BaseFolder))
	base = slices.DeleteFunc(base, func(path string) bool { return !hasBase && !l.owns(modelKind, path) })
	return append(filesOfModel(dir), base...)
}

// filesOfModel returns the files in dir that transformers or shoal would take as part of a model.
func filesOfModel(dir string) (paths []string) {
	names := append(slices.Concat(hub.TokenizerFiles(), hub.ProcessorFiles()),
		family.ConfigFile, assemble.GenerationFile, peft.ConfigFile, peft.WeightsFile, provenance.File)
	entries, _ := os.ReadDir(dir) // it need not exist
	for _, e := range entries {
		if safetensors.IsModelFile(e.Name()) || slices.Contains(names, e.Name()) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	for _, name := range hub.TemplateFiles(dir) {
		paths = append(paths, filepath.Join(dir, name))
	}
	slices.Sort(paths)
	return paths
}
