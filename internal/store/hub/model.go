// Package hub finds models, in local folders or on the Hugging Face Hub, and data sets on the Hub. Downloads go
// into the cache that Python's huggingface_hub uses, so each serves the other.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/format/safetensors"
)

const configFile = "config.json"

// ErrUnreachable reports that a file is not cached and that the Hub cannot be asked for
// it, because of the network, the server or HF_HUB_OFFLINE.
var ErrUnreachable = errors.New("cannot reach the Hugging Face Hub")

// Options connect a look-up to its surroundings. Any of them may be nil.
type Options struct {
	Getenv   func(key string) string // usually os.Getenv
	Progress func(Progress)          // called as a download starts and as bytes arrive
	Notice   func(message string)    // told what a user should know, such as that the cache stood in
}

// Progress is the state of one file's download. Done starts above zero when a download
// resumes, and falls if it has to start over.
type Progress struct {
	File        string
	Done, Total int64 // in bytes
}

// Model is a folder with a config.json. Call FetchWeights before looking for weights in
// Dir, or a Hub model will seem to have none.
type Model struct {
	Dir    string
	Commit string // empty for a local model

	snapshot *snapshot
}

// Resolve finds the model that name stands for: a local folder if there is one, and
// otherwise a Hub id at a branch, tag or commit ("" means main). From the Hub it fetches
// config.json and, where they exist, generation_config.json, TokenizerFiles and
// additional_chat_templates/*.jinja, but no weights.
func Resolve(ctx context.Context, name, revision string, options Options) (*Model, error) {
	options = options.WithDefaults()
	path := ExpandHome(name, options.Getenv)
	if _, err := os.Stat(path); err == nil || !IsRepoID(name) {
		return resolveLocal(path, revision, options)
	}
	c, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("model %s: %w", name, err)
	}
	model, err := c.model(ctx, name, revision)
	if err != nil {
		return nil, fmt.Errorf("model %s: %w", name, err)
	}
	return model, nil
}

func resolveLocal(path, revision string, options Options) (*Model, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("model %q: no such folder, and not a Hub id like HuggingFaceTB/SmolLM2-135M", path)
	case err != nil:
		return nil, fmt.Errorf("model %q: %w", path, err)
	case !info.IsDir():
		return nil, fmt.Errorf("model %q is a file; name the folder that holds %s", path, configFile)
	}
	if _, err := os.Stat(filepath.Join(path, configFile)); err != nil {
		return nil, fmt.Errorf("model folder %q needs a %s: %w", path, configFile, err)
	}
	if revision != "" {
		options.Notice(fmt.Sprintf("%s is a local folder, so revision %q has no effect", path, revision))
	}
	return &Model{Dir: path}, nil
}

func (c *client) model(ctx context.Context, id, revision string) (*Model, error) {
	s, err := c.newSnapshot(c.repo("models", id, id), revision)
	if err != nil {
		return nil, err
	}
	p := patient
	if isFile(s.path(configFile)) {
		p = hasty
	}
	known := s.commit
	if err := s.pin(ctx, configFile, p); err != nil {
		return nil, err
	}
	if s.commit != known {
		p = patient
	}
	if err := s.fetchSideFiles(ctx, p); err != nil {
		return nil, err
	}
	// Only now, so that an interrupted update leaves the last whole snapshot in use.
	if err := s.saveRef(); err != nil {
		return nil, err
	}
	return &Model{Dir: s.dir(), Commit: s.commit, snapshot: s}, nil
}

// FetchWeights adds a Hub model's safetensors weights to Dir, from the same commit as its
// other files. It is an error if there are none. For a local model it does nothing.
func (m *Model) FetchWeights(ctx context.Context) error {
	if m.snapshot == nil {
		return nil
	}
	s := m.snapshot
	if err := s.insist(func() error { return fetchWeights(ctx, s) }); err != nil {
		return fmt.Errorf("model %s: %w", s.id, err)
	}
	return nil
}

func fetchWeights(ctx context.Context, s *snapshot) error {
	singleErr := s.fetch(ctx, safetensors.ModelFile)
	if !errors.Is(singleErr, errNoFile) && !errors.Is(singleErr, errUncached) {
		return singleErr
	}
	switch err := s.fetch(ctx, safetensors.IndexFile); {
	case err == nil:
		return fetchShards(ctx, s)
	case errors.Is(singleErr, errUncached):
		return singleErr
	case !errors.Is(err, errNoFile):
		return err
	}
	for _, pickle := range []string{"pytorch_model.bin", "pytorch_model.bin.index.json"} {
		if s.exists(ctx, pickle) {
			return fmt.Errorf("its weights are only pickled (%s), which can run code and is never read; %s",
				pickle, safetensors.PickleRemedy)
		}
	}
	return fmt.Errorf("it has no %s or %s; use its safetensors release, or set reinit_weights to train from scratch",
		safetensors.ModelFile, safetensors.IndexFile)
}

func fetchShards(ctx context.Context, s *snapshot) error {
	shards, err := safetensors.ShardNames(s.path(safetensors.IndexFile))
	if err != nil {
		return err
	}
	for _, shard := range shards {
		if err := s.fetch(ctx, shard); err != nil {
			return err
		}
	}
	return nil
}

// WithDefaults returns o with functions that do nothing in place of those that are nil.
func (o Options) WithDefaults() Options {
	if o.Getenv == nil {
		o.Getenv = func(string) string { return "" }
	}
	if o.Progress == nil {
		o.Progress = func(Progress) {}
	}
	if o.Notice == nil {
		o.Notice = func(string) {}
	}
	return o
}
