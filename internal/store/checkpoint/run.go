package checkpoint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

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

// maxChanges is how many differences a message spells out.
const maxChanges = 3

// Identity holds, by name, what must stay the same for a run to go on. A later release may add a fact only if it is
// absent from every run that this one can make.
type Identity map[string]string

// Changes says how now differs from the earlier identity, or returns "" if it does not.
func (id Identity) Changes(now Identity) string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(id)), maps.Keys(now))
	slices.Sort(names)
	var changes []string
	for _, name := range slices.Compact(names) {
		if id[name] != now[name] {
			changes = append(changes,
				fmt.Sprintf("%.80s was %.80s and is now %.80s", name, cmp.Or(id[name], "unset"), cmp.Or(now[name], "unset")))
		}
	}
	if more := len(changes) - maxChanges; more > 0 {
		changes = append(changes[:maxChanges], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(changes, ", ")
}

// Checksum words the start of a SHA-256 as the values of an Identity do.
func Checksum(content []byte) string { return fmt.Sprintf("checksum %.8x", sha256.Sum256(content)) }
