// Package corpus finds the files of a data set, on disk or on the Hugging Face Hub, and reads the records of a split.
// It follows the datasets library in which files make up a configuration and a split, except that the names in a local
// folder make splits only if they are meant to.
package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/shoal/shoal/internal/format/table"
	"github.com/shoal/shoal/internal/store/hub"
)

// A Spec names some records.
type Spec struct {
	Path      string   // a file, folder, glob or Hub id
	Format    string   // ds_type; if empty, each file's name says
	Name      string   // the configuration
	Split     string   // such as "train" or "train[:10%]+test[5:]"
	DataFiles []string // names or globs within Path, in place of a configuration
	Revision  string
	Skip      int    // records to pass over at the start
	Lines     []byte // unless nil, the records themselves, a JSON object on each line; Path only names them

	// DefaultSplit is read if Split is empty, and is itself "train" if it is empty. Unlike a split that is asked for, it
	// may be all of a folder that has no splits.
	DefaultSplit string
}

// A Corpus is a list of records whose files have been found. It is not safe for concurrent use.
type Corpus struct {
	parts []part
	skip  int
}

// A part is a slice of the records in some files.
type part struct {
	files []*file
	slice
	posesAs string // the held-out split that the files stand in for, though the data set has none such
}

// A Record is a JSON object and where it is from.
type Record struct {
	JSON  []byte
	Place Place
}

// A Place is where a record starts.
type Place struct {
	file, unit string
	position   int
}

// String names the file, and the line or row.
func (p Place) String() string { return fmt.Sprintf("%s: %s %d", p.file, p.unit, p.position) }

// Open finds a data set's files. Of a Hub data set it downloads only the card.
func Open(ctx context.Context, spec Spec, options hub.Options) (*Corpus, error) {
	if spec.Path == "" {
		return nil, errors.New("a data set has no path; give it a file, a folder, a glob or a Hub id")
	}
	c, err := open(ctx, spec, options.WithDefaults())
	if errors.Is(err, errNotFound) {
		return nil, fmt.Errorf("data set %s %w", spec.Path, err)
	} else if err != nil {
		return nil, fmt.Errorf("data set %s: %w", spec.Path, err)
	}
	return c, nil
}

func open(ctx context.Context, spec Spec, options hub.Options) (*Corpus, error) {
	f := finder{Spec: spec, Options: options, format: table.FormatNamed(spec.Format)}
	if spec.Format != "" && f.format == "" {
		return nil, fmt.Errorf("ds_type %q is not supported; use json, csv, tsv, parquet or text", spec.Format)
	}
	if spec.Skip < 0 {
		return nil, fmt.Errorf("skip is %d; it cannot be negative", spec.Skip)
	}
	terms, err := parseSplit(cmp.Or(spec.Split, spec.DefaultSplit, trainSplit))
	if err != nil {
		return nil, err
	}
	filesOf, err := f.find(ctx)
	if err != nil {
		return nil, err
	}
	c := &Corpus{skip: spec.Skip}
	for _, t := range terms {
		found, err := filesOf(t.split)
		if err != nil {
			return nil, err
		}
		p := part{files: found.files, slice: t.slice}
		if t.split != trainSplit && (found.standsIn || found.named && spec.Split != "" && t.isWhole()) {
			p.posesAs = t.split
		}
		c.parts = append(c.parts, p)
	}
	return c, nil
}

// Records yields the records in order, each valid until the next, and ends after any error. It opens or downloads a
// file only on reaching it. The header of a CSV file is known by having one of columns.
func (c *Corpus) Records(ctx context.Context, columns []string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		skip := c.skip
		for _, p := range c.parts {
			err := p.read(ctx, columns, func(r Record) bool {
				skip--
				return skip >= 0 || yield(r, nil)
			})
			if errors.Is(err, errStopped) {
				return
			} else if err != nil {
				yield(Record{}, err)
				return
			}
		}
	}
}

// errStopped reports that a visitor wanted no more records.
var errStopped = errors.New("stopped")

func (p part) read(ctx context.Context, columns []string, visit func(Record) bool) error {
	total := math.MaxInt
	if p.needsTotal() {
		total = 0
		if err := p.readAll(ctx, columns, func(Record) bool { total++; return true }); err != nil {
			return err
		}
	}
	from, to := p.bounds(total)
	if from >= to {
		return nil
	}
	i, wanted := 0, true
	err := p.readAll(ctx, columns, func(r Record) bool {
		i++
		if i > from {
			wanted = visit(r)
		}
		return wanted && i < to
	})
	if errors.Is(err, errStopped) && wanted {
		return nil
	}
	return err
}

// readAll visits the records of all the part's files. Some may be empty, as shards can be, but not all.
func (p part) readAll(ctx context.Context, columns []string, visit func(Record) bool) error {
	empty := true
	for _, f := range p.files {
		if err := f.read(ctx, columns, func(r Record) bool { empty = false; return visit(r) }); err != nil {
			return err
		}
	}
	if empty && p.files[0].passOver != nil {
		return fmt.Errorf("%s and the files beside it have no rows with a column %s; check the type and its fields",
			p.files[0].name, some(columns))
	}
	if empty {
		return fmt.Errorf("%s: the file has no rows", p.files[0].name)
	}
	return nil
}
