package weights

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/store/hub"
)

// modelDraft is the folder in which a model is written, inside the one that it is for.
const modelDraft = ".model" + durable.DraftSuffix

// publish puts a model or an adapter into dir: the files, and the weights that write puts into the folder it is given.
// An earlier model stays as it is until all of the new one is on the disk, and no crash leaves a mix that would load.
func publish(disk durable.Disk, dir string, files map[string][]byte, write func(dir string) error) error {
	draft := filepath.Join(dir, modelDraft)
	err := writeDraft(disk, draft, files)
	if err == nil {
		err = write(draft)
	}
	if err != nil {
		_ = disk.Remove(draft) // to free its space; the first failure is the one to report
		return fmt.Errorf("saving the model: %w", err)
	}
	err = removeModel(disk, dir)
	if err == nil {
		err = moveModel(disk, draft, dir)
	}
	if err != nil {
		return fmt.Errorf("moving the saved model out of %s: %w", draft, err)
	}
	return nil
}

func writeDraft(disk durable.Disk, draft string, files map[string][]byte) error {
	if err := disk.Remove(draft); err != nil {
		return err
	}
	if err := durable.MkdirAll(disk, draft); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err := durable.WriteUnder(disk, draft, name, func(w io.Writer) error {
			_, err := w.Write(files[name])
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// removeModel removes every file of the model or adapter in dir, if there is one, or two models' files would be mixed.
func removeModel(disk durable.Disk, dir string) error {
	others := append(hub.TokenizerFiles(), assemble.GenerationFile, peft.WeightsFile, "additional_chat_templates")
	if !assemble.IsModel(dir) {
		others = nil // then they are the user's
	}
	remove := func(name string) error { return disk.Remove(filepath.Join(dir, name)) }
	if err := eachFile(disk, dir, dir, isMark, remove); err != nil {
		return err
	}
	stale := func(name string) bool { return safetensors.IsModelFile(name) || slices.Contains(others, name) }
	return eachFile(disk, dir, dir, stale, remove)
}

// moveModel moves the file that makes the folder a model last.
func moveModel(disk durable.Disk, from, to string) error {
	move := func(name string) error { return disk.Rename(filepath.Join(from, name), filepath.Join(to, name)) }
	if err := eachFile(disk, from, to, func(name string) bool { return !isMark(name) }, move); err != nil {
		return err
	}
	if err := eachFile(disk, from, to, isMark, move); err != nil {
		return err
	}
	return disk.Remove(from)
}

// isMark reports whether a file is one that makes its folder a model or an adapter.
func isMark(name string) bool { return name == family.ConfigFile || name == peft.ConfigFile }

// eachFile acts on the matching files of one folder, and then syncs the folder that this changed.
func eachFile(disk durable.Disk, dir, changed string, matches func(string) bool, act func(name string) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !matches(entry.Name()) {
			continue
		}
		if err := act(entry.Name()); err != nil {
			return err
		}
	}
	return disk.SyncDir(changed)
}
