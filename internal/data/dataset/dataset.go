// Package dataset turns data sets into rows of tokens, and rows into the micro-batches of a run.
//
// [Load] reads, tokenises, filters and splits the rows. A [Schedule] then maps any step and micro-batch to its tokens.
// Both are pure functions of the files and the settings: neither depends on threads, ranks, the cache or earlier calls.
package dataset

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/shoal/shoal/internal/data/corpus"
)

// A Dataset holds the rows that [Load] kept. It is safe for concurrent use, and needs no closing.
type Dataset struct {
	Train, Validation Rows
	Tests             []TestSet
	Accounts          []Account // one for each of the spec's Sources, and then for each test set
	Bytes             int64     // the most memory that all the rows hold at once, mapped pages included
	Cached            bool      // all the rows were found in the cache
	FromText          bool      // the tokenizer made some of the rows
	Parts             Parts     // of the training and validation rows

	shuffled Rows // Train and Validation together, in the order that decides the split
	held     int  // rows that val_set_size asks for
}

// A TestSet holds the rows of one entry of test_datasets, in file order.
type TestSet struct {
	// Name is made of the last part of the path: letters, digits and underscores, unlike that of any other test set.
	Name string
	Rows Rows
}

// Load reads the rows of every source. It fails if one of them loses all its rows, or most of them for their length,
// and no setting asks for that.
func Load(ctx context.Context, spec Spec) (*Dataset, error) {
	if err := spec.check(); err != nil {
		return nil, err
	}
	spec.LoadTokenizer = sync.OnceValues(spec.LoadTokenizer)
	recipes, err := spec.recipes(ctx)
	if err != nil {
		return nil, err
	}
	d := &Dataset{Cached: true}
	for i, r := range recipes {
		s, cached, err := r.obtain(ctx)
		if err != nil {
			return nil, err
		}
		d.Bytes, d.Cached, d.FromText = d.Bytes+s.memory.Bytes(), d.Cached && cached, d.FromText || s.FromText
		if err := d.account(r, s, i > 0); err != nil {
			return nil, err
		}
		if i > 0 {
			d.addTest(s, spec.Tests[i-1])
		} else if err := d.split(s, &spec); err != nil {
			return nil, err
		}
	}
	d.Bytes += 4 * int64(len(d.Train.places)+len(d.Validation.places))
	d.countHeldOut()
	if !d.Cached && spec.CacheDir != "" {
		trim(spec.CacheDir, cacheBytes)
	}
	return d, nil
}

// account adds the accounts of a store's sources, and checks them.
func (d *Dataset) account(r *recipe, s *store, test bool) error {
	for i, a := range s.Accounts {
		a.Name, a.Test, a.Limit = r.inputs[i].name(), test, r.spec.limitName()
		if err := a.check(r.spec, s.Rows == 0); err != nil {
			return fmt.Errorf("%s: %w", a.Title(), err)
		}
		d.Accounts = append(d.Accounts, a)
	}
	return nil
}

// recipes finds the files of every source, so that a mistake shows before any is read. The training rows come first,
// and then each test set.
func (s *Spec) recipes(ctx context.Context) ([]*recipe, error) {
	training := &recipe{spec: s, limit: s.Limit}
	for _, source := range s.Sources {
		in, err := s.locate(ctx, source, "train")
		if err != nil {
			return nil, err
		}
		in.asked = s.asks(source, s.Ask == AskAll || s.Ask == AskHeldOut && (s.ValSetSize > 0 || len(s.Tests) == 0))
		training.inputs = append(training.inputs, in)
	}
	recipes := []*recipe{training}
	for _, source := range s.Tests {
		in, err := s.locate(ctx, source, "test")
		if err != nil {
			return nil, err
		}
		for _, trained := range training.inputs {
			if err := in.records.CheckApart(trained.records); err != nil {
				return nil, fmt.Errorf("test set %s: %w", source.Path, err)
			}
		}
		in.asked = s.asks(source, s.Ask != AskNone)
		recipes = append(recipes, &recipe{spec: s, inputs: []input{in}})
	}
	return recipes, nil
}

func (s *Spec) locate(ctx context.Context, source Source, defaultSplit string) (input, error) {
	if err := source.check(s.Kind); err != nil {
		return input{}, fmt.Errorf("data set %s: %w", source.Path, err)
	}
	if f := source.Custom; f.Format != "" && f.NoInputFormat == "" {
		s.notice("%s: as in axolotl, format applies only to rows with an input; set no_input_format for any others",
			source.Path)
	}
	records, err := corpus.Open(ctx, corpus.Spec{
		Path: source.Path, Format: source.Format, Name: source.Name, Split: source.Split, DefaultSplit: defaultSplit,
		DataFiles: source.DataFiles, Revision: source.Revision, Skip: source.Skip, Lines: source.Lines,
	}, s.Hub)
	return input{Source: source, records: records}, err
}

func (d *Dataset) addTest(s *store, source Source) {
	stem := testName(source.Path)
	name := stem
	for i := 2; slices.ContainsFunc(d.Tests, func(t TestSet) bool { return t.Name == name }); i++ {
		name = fmt.Sprintf("%s_%d", stem, i)
	}
	d.Tests = append(d.Tests, TestSet{name, Rows{store: s, n: s.Rows}})
}

func testName(path string) string {
	stem, _, _ := strings.Cut(filepath.Base(path), ".")
	words := strings.FieldsFunc(stem, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return cmp.Or(strings.Join(words, "_"), "test")
}
