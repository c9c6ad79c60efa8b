package checkpoint

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
)

// RunFile is the file that says which run a Folder belongs to.
const RunFile = "run.json"

// A Run is the content of RunFile. It tells a run's own results from another's, even when there is no checkpoint.
type Run struct {
	Identity Identity `json:"identity"`
	// Finished is set once the final model is whole.
	Finished *Progress `json:"finished"`
}

// Run returns the folder's run. If that cannot be read it is the zero Run, which is nobody's.
func (f Folder) Run() (run Run) {
	file, err := openFile(f.Dir, RunFile)
	if err != nil {
		return Run{}
	}
	defer func() { _ = file.Close() }() // it was only read
	if json.UnmarshalRead(io.LimitReader(file, maxManifestBytes), &run) != nil {
		return Run{}
	}
	return run
}

// SetRun replaces the folder's run durably.
func (f Folder) SetRun(run Run) error {
	text, err := json.Marshal(run, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return durable.Replace(f.Disk, filepath.Join(f.Dir, RunFile), bytes.NewReader(append(text, '\n')))
}
