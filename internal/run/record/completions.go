package record

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/run/rollout"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// CompletionsFile is the log of a run's samples, with log_completions.
const CompletionsFile = "completions.jsonl"

// openCompletions starts the log anew. It is too large for a checkpoint to hold, so a resumed run takes the lines of its
// earlier steps from the log that lies beside the checkpoint.
func openCompletions(disk durable.Disk, dir string, from *checkpoint.Checkpoint) (*logFile, error) {
	path := filepath.Join(dir, CompletionsFile)
	if from == nil {
		return createLogFile(disk, path, bytes.NewReader(nil))
	}
	earlier, err := os.Open(filepath.Join(from.Dir, "..", CompletionsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return openCompletions(disk, dir, nil)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = earlier.Close() }() // it was only read
	size, err := bytesUpTo(earlier, from.Progress.Step)
	if err != nil {
		return nil, err
	}
	return createLogFile(disk, path, io.NewSectionReader(earlier, 0, size))
}

// bytesUpTo returns the length of the whole lines that a log has for that many steps.
func bytesUpTo(log io.Reader, steps int) (size int64, _ error) {
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		var entry struct {
			Step int `json:"step"`
		}
		if err != nil || json.Unmarshal(line, &entry, asSampled) != nil || entry.Step > steps {
			return size, nil
		}
		size += int64(len(line))
	}
}

// asSampled takes whatever a row or a model may hold. What is not UTF-8 is written as U+FFFD.
var asSampled = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Completions records the samples of a round, if the run logs them.
func (r *Recorder) Completions(lines []rollout.Line) error {
	if r.completions == nil {
		return nil
	}
	var text bytes.Buffer
	encoder := jsontext.NewEncoder(&text, asSampled)
	for _, line := range lines {
		if err := json.MarshalEncode(encoder, line, asSampled); err != nil {
			return err
		}
	}
	_, err := r.completions.Write(text.Bytes())
	return err
}

// Sync makes sure that the logs which a checkpoint does not hold outlast a crash as it does.
func (r *Recorder) Sync() error {
	if r.completions == nil {
		return nil
	}
	return r.completions.file.Sync()
}
