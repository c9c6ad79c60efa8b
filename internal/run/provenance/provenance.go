// Package provenance says what made a saved model or checkpoint. The verbs that follow training start from that record,
// and not from the config of the day.
package provenance

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/internal/text/chat"
)

const (
	// File is the record's name in the folder of a model, an adapter or a checkpoint.
	File = "shoal.json"

	version  = 1
	maxBytes = 1 << 30 // room for 100 million held-out rows
)

// A Record is the content of File. The zero value is that of a model that shoal did not train.
type Record struct {
	Version int `json:"version"`
	// Settings is the resolved config, without credentials.
	Settings map[string]string `json:"settings,omitempty"`
	Recipe   config.Recipe     `json:"recipe,omitzero"`
	// Date is the day that the chat template took for today.
	Date time.Time `json:"date,omitzero"`
	// Commit is that of a base model from the Hub, and Tokenizer the checksum of the tokenizer before any new tokens.
	Commit    string `json:"base_commit,omitempty"`
	Tokenizer string `json:"tokenizer,omitempty"`
	// Identity has the checksums of the base model's weights and of the training rows.
	Identity checkpoint.Identity `json:"identity"`
	// Parts says what the prompts of alpaca and custom rows had.
	Parts dataset.Parts `json:"prompt_parts,omitzero"`
	// HeldOut has a hash of eight bytes for each validation row.
	HeldOut []byte `json:"held_out,omitempty"`

	dir string // where it was read
}

// IsWhole reports whether the record was saved as one, and not pieced together from what the first release left.
func (r Record) IsWhole() bool { return r.Settings != nil }

// New returns the record of a planned run, which goes on from a checkpoint unless that is nil.
func New(p *plan.Plan, id checkpoint.Identity, from *checkpoint.Checkpoint) (r Record, err error) {
	r = Record{
		Settings: map[string]string{}, Recipe: p.Config.Recipe(p.Model.Vocab.ChatTemplate()), Date: chat.Day(p.Config.Date()),
		Commit: p.Model.Base.Commit, Tokenizer: describeTokenizer(p.Model), Identity: id, Parts: p.Data.Parts,
	}
	for _, s := range p.Config.Resolved() {
		r.Settings[s.Key] = s.Value
	}
	r.HeldOut, err = heldOut(p, from)
	return r, err
}

// Encode returns the File for a folder. Its paths are relative to that folder, so they survive moving a whole project.
func (r Record) Encode(folder string) ([]byte, error) {
	folder = host.RealPath(folder)
	r.Version, r.Recipe.Paths = version, maps.Clone(r.Recipe.Paths)
	for given, path := range r.Recipe.Paths {
		if relative, err := filepath.Rel(folder, path); err == nil {
			r.Recipe.Paths[given] = filepath.ToSlash(relative)
		}
	}
	text, err := json.Marshal(r, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	return append(text, '\n'), err
}

// Read returns the record of the model, the adapter or the checkpoint in dir.
func Read(dir string) (r Record, err error) {
	r.dir = dir
	text, err := readRegular(r.path(), maxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return firstRelease(dir), nil
	} else if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	switch {
	case r.Version > version:
		return r, fmt.Errorf("%s has format version %d, and this shoal reads up to %d; use a later release",
			r.path(), r.Version, version)
	case err != nil || r.Version < 1 || r.Identity == nil || len(r.HeldOut)%hashBytes != 0:
		return r, fmt.Errorf("%s is not the record that shoal saves with a model; restore it, or remove it to go by "+
			"the config alone", r.path())
	}
	folder := host.RealPath(dir)
	for given, path := range r.Recipe.Paths {
		if !filepath.IsAbs(path) {
			r.Recipe.Paths[given] = filepath.Join(folder, path)
		}
	}
	return r, nil
}

// readRegular refuses a device or a pipe, to which a downloaded folder may link, and which may never end.
func readRegular(path string, limit int64) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; remove it", path)
	}
	return textfile.Read(path, limit)
}

func (r Record) path() string { return filepath.Join(r.dir, File) }
