// Package starter holds the ready-to-run configs, with their data, that `shoal init` writes.
package starter

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

// files has a folder for each example, which holds NAME.yml and all that it refers to.
//
//go:embed files
var files embed.FS

// Examples describes each example in one line, by its name. Its config is the file NAME.yml.
var Examples = map[string]string{
	"dpo":          "Teach SmolLM2-135M-Instruct to prefer short answers, with DPO (downloads the model)",
	"finetune":     "Fine-tune SmolLM2-135M-Instruct to answer like a ship's captain (downloads the model)",
	"from-scratch": "Train a tiny Llama from random weights (needs no download)",
	"grpo":         "Reward SmolLM2-135M-Instruct for answering sums rightly and briefly, with GRPO (downloads the model)",
}

// Write puts the named example into dir, from where its config runs, and returns the paths of its files.
// A file that is there with the same content is left as it is. If one differs, Write writes nothing.
func Write(name, dir string) ([]string, error) {
	wanted, err := contents(name, dir)
	if err != nil {
		return nil, err
	}
	var paths []string
	var missing []file
	for _, f := range wanted {
		paths = append(paths, f.path)
		switch existing, err := readAtMost(f.path, len(f.data)+1); {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, f)
		case err != nil:
			return nil, fmt.Errorf("%w; nothing was written", err)
		case !bytes.Equal(existing, f.data):
			return nil, fmt.Errorf("%s exists and differs from the example's, so nothing was written; "+
				"move it, or use another folder", f.path)
		}
	}
	for _, f := range missing {
		if err := f.create(); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

type file struct {
	path string
	data []byte
}

// contents returns the named example's files as they would lie in dir.
func contents(name, dir string) ([]file, error) {
	known := slices.Sorted(maps.Keys(Examples))
	if !slices.Contains(known, name) {
		return nil, fmt.Errorf("unknown example %q (the examples are %s)%s",
			name, strings.Join(known, ", "), suggest.Hint(name, known))
	}
	root := "files/" + name
	var found []file
	err := fs.WalkDir(files, root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := files.ReadFile(path)
		found = append(found, file{filepath.Join(dir, strings.TrimPrefix(path, root+"/")), data})
		return err
	})
	return found, err
}

// readAtMost spares reading the whole of a user's large file that happens to share a name.
func readAtMost(path string, limit int) ([]byte, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(in, int64(limit)))
	return data, errors.Join(err, in.Close())
}

func (f file) create() error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o777); err != nil {
		return err
	}
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = out.Write(f.data)
	err = errors.Join(err, out.Close())
	if err != nil {
		// A partial file would make the next attempt refuse to write.
		return errors.Join(err, os.Remove(f.path))
	}
	return nil
}
