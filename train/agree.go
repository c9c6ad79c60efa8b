package train

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// A fact is something that every process of a job must see alike. Ranks that differed would hang, or worse, train.
type fact struct{ Name, Value string }

// agree compares the processes' facts, and gives each the same error about the first that differs. A process that is
// alone does not work them out.
func (s site) agree(facts func() []fact) error {
	if s.processes.Size() == 1 {
		return nil
	}
	blob, _ := json.Marshal(facts()) // strings always encode
	blobs, err := s.processes.Share(blob)
	if err != nil {
		return err
	}
	var first []fact
	for rank, blob := range blobs {
		var other []fact
		if err := json.Unmarshal(blob, &other); err != nil {
			return fmt.Errorf("rank %d is out of step; start the same binary on every rank", rank)
		}
		if rank == 0 {
			first = other
		}
		for i := range min(len(first), len(other)) {
			if first[i] != other[i] {
				return fmt.Errorf("the ranks differ in %s: rank 0 has %s, but rank %d has %s; "+
					"give every rank the same binary, flags and files",
					first[i].Name, first[i].Value, rank, other[i].Value)
			}
		}
	}
	return nil
}

// launchFacts describes what a process was started with. The binary comes first, since it decides the other facts.
func launchFacts(c *config.Config) []fact {
	facts := []fact{{"the binary", describeBinary()}}
	settings := *c
	settings.Notices, settings.Warnings, settings.OffloadNotices = nil, nil, nil // they name the file, which may lie anywhere
	for field, value := range reflect.ValueOf(settings).Fields() {
		if field.IsExported() {
			facts = append(facts, fact{"the config's " + snakeCase(field.Name), fmt.Sprintf("%+v", value)})
		}
	}
	return facts
}

// snakeCase spells the name of a Config's field as its key is spelt.
func snakeCase(name string) string {
	for _, boundary := range []string{`([a-z0-9])([A-Z])`, `([A-Z])([A-Z][a-z])`} {
		name = regexp.MustCompile(boundary).ReplaceAllString(name, "${1}_$2")
	}
	return strings.ToLower(name)
}

func describeBinary() string {
	const unknown = "one that cannot be read"
	path, err := os.Executable()
	if err != nil {
		return unknown
	}
	file, err := os.Open(path)
	if err != nil {
		return unknown
	}
	defer func() { _ = file.Close() }() // it was only read
	return checksum(func(w io.Writer) { _, _ = io.Copy(w, file) })
}

// contentFacts describes what the job made of its files.
func (j *job) contentFacts() []fact {
	facts := []fact{
		{"the model's config.json", checksum(func(w io.Writer) { _, _ = w.Write(j.model.Config(tensor.Float32)) })},
		{"the training data", describeRows(j.dataset.Train)},
		{"the validation data", describeRows(j.dataset.Validation)},
	}
	for _, t := range j.dataset.Tests {
		facts = append(facts, fact{"the test set " + t.Name, describeRows(t.Rows)})
	}
	return facts
}

// describeRows goes by the tokens, and so covers the tokenizer too.
func describeRows(rows dataset.Rows) string {
	return fmt.Sprintf("%d rows with checksum %.16s", rows.Len(), rows.Digest())
}

// headerFacts describes the stored tensors without reading them.
func (f firstWeights) headerFacts() []fact {
	return []fact{{"the model's weights", describeTensors(f.tensors)}}
}

func describeTensors(tensors []safetensors.Info) string {
	return fmt.Sprintf("%d tensors whose headers have %s", len(tensors), checksum(func(w io.Writer) {
		for _, t := range tensors {
			_, _ = fmt.Fprintln(w, t.Name, t.DType, t.Shape)
		}
	}))
}

// checksum returns the start of the SHA-256 of what write writes, to a writer that never fails.
func checksum(write func(io.Writer)) string {
	hash := sha256.New()
	write(hash)
	return fmt.Sprintf("checksum %.8x", hash.Sum(nil))
}
