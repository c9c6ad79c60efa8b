// Package corpus finds the files of a data set and reads their records.
package corpus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"

	"github.com/shoal/shoal/internal/hub"
	"github.com/shoal/shoal/internal/table"
)

// ErrStream reports that the content cannot be known beforehand.
var ErrStream = errors.New("a stream")

// A Spec names a data set.
type Spec struct {
	Path, Format, Name, Split, Revision string
	DataFiles                           []string
	Skip                                int
}

// A Corpus is a data set.
type Corpus struct{ path string }

// A Place is where a record starts.
type Place struct {
	file string
	line int
}

func (p Place) String() string { return fmt.Sprintf("%s: line %d", p.file, p.line) }

// A Record is a JSON object.
type Record struct {
	JSON  []byte
	Place Place
}

// Open finds a local JSON file.
func Open(_ context.Context, spec Spec, _ hub.Options) (*Corpus, error) {
	_, err := os.Stat(spec.Path)
	return &Corpus{spec.Path}, err
}

// Fingerprint is not known yet.
func (c *Corpus) Fingerprint(context.Context, int64) (string, error) { return "", ErrStream }

// Extent is not known yet.
func (c *Corpus) Extent() int64 { return 0 }

// Records yields the records.
func (c *Corpus) Records(context.Context, []string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		f, err := os.Open(c.path)
		if err == nil {
			defer f.Close() //nolint:errcheck // read only
			err = table.Each(f, func(o []byte, line int) bool { return yield(Record{o, Place{c.path, line}}, nil) })
		}
		if err != nil {
			yield(Record{}, fmt.Errorf("%s: %w", c.path, err))
		}
	}
}
