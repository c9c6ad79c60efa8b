// Package checkpoint saves the state of a run from any layout of ranks, and reads it into any other.
//
// A checkpoint is a folder with a manifest, a safetensors part from each rank, and the files that describe the model.
// A part holds boxes of tensors under their logical names. docs/checkpoints.md specifies the format, and every later
// release must go on reading each version of it.
package checkpoint

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shoal/shoal/tensor"
)

// ManifestFile is the file that makes a folder a checkpoint.
const ManifestFile = "checkpoint.json"

const (
	version          = 1
	maxManifestBytes = 64 << 20
	maxElements      = 1 << 48 // in one tensor

	// sealFormat starts the manifest of every version, with the checksum of all the bytes that follow.
	sealFormat = "{\n  \"crc32c\": \"%s\","
	sealBytes  = len(sealFormat) - len("%s") + 8
)

// ErrDamaged is matched by the error about a checkpoint whose files are not as they were written.
var ErrDamaged = errors.New("damaged")

func damaged(dir, format string, args ...any) error {
	return fmt.Errorf("%s is %w: %s", dir, ErrDamaged, fmt.Sprintf(format, args...))
}

// State is what a checkpoint holds beside tensors and files.
type State struct {
	Identity Identity `json:"identity"`
	Base     Base     `json:"base"`
	Progress Progress `json:"progress"`
	// WeightsOnly says that the optimizer's state is left out, so that the run cannot be resumed.
	WeightsOnly bool `json:"weights_only"`
}

// Base says where the weights that did not train come from.
type Base struct {
	// Model is an absolute path, or a Hub id with the commit in Revision. Overrides, if any, change its config.json.
	Model     string         `json:"model"`
	Revision  string         `json:"revision"`
	Overrides jsontext.Value `json:"overrides,omitzero"`
	// Random says that the weights were not read from Model, but drawn from Seed.
	Random bool `json:"random"`
	Seed   int  `json:"seed"`
	// NewRows is the start and the end of the rows of added tokens.
	NewRows [2]int `json:"new_rows"`
	// Adapter is the adapter that the run started from, if some of its tensors did not train.
	Adapter string `json:"adapter"`
}

// Progress is how far a run has come. With its Identity, Step is also its position in the data and in every stream of
// random numbers.
type Progress struct {
	Step int `json:"step"`
	// Evaluated says that the evaluation due at Step, if any, is in the log.
	Evaluated        bool    `json:"evaluated"`
	FailedInARow     int     `json:"skipped_in_a_row"`
	HighLossesInARow int     `json:"high_losses_in_a_row"`
	Whole            Totals  `json:"whole"`
	SinceLog         Totals  `json:"since_log"`
	Runtime          float64 `json:"runtime"` // seconds, over all the run's starts
}

// Totals adds up some steps.
type Totals struct {
	Steps   int     `json:"steps"`
	Skipped int     `json:"skipped"`
	Loss    float64 `json:"loss"` // of the steps that were not skipped
	Rows    int64   `json:"rows"`
	Tokens  int64   `json:"tokens"`
	Seconds float64 `json:"seconds"`
	// Measures has the objective's others, for the steps that the log has yet to cover.
	Measures map[string]Measure `json:"measures,omitempty"`
}

// A Measure is a sum over the steps that had a value.
type Measure struct {
	Sum   float64 `json:"sum"`
	Steps int     `json:"steps"`
}

type manifest struct {
	Version int `json:"version"`
	State
	Shapes map[string]tensor.Shape `json:"shapes"`
	Files  map[string]fileSum      `json:"files"`
}

// A fileSum identifies the content of a file.
type fileSum struct {
	Bytes  int64  `json:"bytes"`
	CRC32C string `json:"crc32c"`
}

// A summer works out the fileSum of what is written to it.
type summer struct {
	bytes int64
	crc   uint32
}

func (s *summer) Write(p []byte) (int, error) {
	s.bytes += int64(len(p))
	s.crc = crc32.Update(s.crc, crc32.MakeTable(crc32.Castagnoli), p)
	return len(p), nil
}

func (s *summer) sum() fileSum { return fileSum{s.bytes, fmt.Sprintf("%08x", s.crc)} }

// seal returns the start of a manifest that goes on with rest.
func seal(rest []byte) []byte {
	var s summer
	_, _ = s.Write(rest) // it never fails
	return fmt.Appendf(nil, sealFormat, s.sum().CRC32C)
}

func (m *manifest) encode() ([]byte, error) {
	text, err := json.Marshal(m, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	rest := append(text[len("{"):], '\n')
	return append(seal(rest), rest...), nil
}

func readManifest(dir string) (*manifest, error) {
	file, err := openFile(dir, ManifestFile)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	text, err := io.ReadAll(io.LimitReader(file, maxManifestBytes+1))
	if err != nil {
		return nil, err
	}
	return parseManifest(dir, text)
}

// openFile opens a file that a checkpoint must have. It does not open a pipe, which could block for ever.
func openFile(dir, name string) (*os.File, error) {
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil, damaged(dir, "%s is missing", name)
	}
	return os.Open(path)
}

func parseManifest(dir string, text []byte) (*manifest, error) {
	if len(text) > maxManifestBytes {
		return nil, damaged(dir, "%s is over the limit of %d bytes", ManifestFile, maxManifestBytes)
	}
	if len(text) < sealBytes || !bytes.HasPrefix(text, seal(text[sealBytes:])) {
		return nil, damaged(dir, "%s does not match its checksum", ManifestFile)
	}
	var head struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(text, &head) == nil && head.Version > version {
		return nil, fmt.Errorf("%s has format version %d, and this shoal reads up to %d; use a later release",
			dir, head.Version, version)
	}
	m := &manifest{}
	err := json.Unmarshal(text, m)
	if err == nil {
		err = m.check()
	}
	if err != nil {
		return nil, damaged(dir, "%s: %.200v", ManifestFile, err)
	}
	return m, nil
}

func (m *manifest) check() error {
	if m.Version < 1 || m.Progress.Step < 0 {
		return errors.New("the version or the step is out of range")
	}
	for _, name := range slices.Sorted(maps.Keys(m.Files)) {
		if !filepath.IsLocal(name) || !fs.ValidPath(name) || strings.ContainsAny(name, "\\:\x00") {
			return fmt.Errorf("%q is not a file in the folder", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Shapes)) {
		elements := 1
		for _, size := range m.Shapes[name] {
			if size < 1 || size > maxElements/elements {
				return fmt.Errorf("%q has shape %v", name, m.Shapes[name])
			}
			elements *= size
		}
	}
	return nil
}
