// Package dataset turns data sets into rows of tokens, and rows into the micro-batches of a run.
//
// [Load] reads, tokenises, filters and splits the rows. A [Schedule] then maps any step and micro-batch to its tokens.
// Both are pure functions of the files and the settings: neither depends on threads, ranks, the cache or earlier calls.
package dataset

import (
	"cmp"
	"context"
	"fmt"
	"math"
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
	Tally             Tally // of Train and Validation together
	Tests             []TestSet
	Bytes             int64 // the most memory that all the rows hold at once, mapped pages included
	Cached            bool  // all the rows were found in the cache
}

// A TestSet holds the rows of one entry of test_datasets, in file order.
type TestSet struct {
	// Name is made of the last part of the path: letters, digits and underscores, unlike that of any other test set.
	Name  string
	Rows  Rows
	Tally Tally
}

// Load reads the rows of every source. It fails unless at least one is left to train on, and one in each test set.
func Load(ctx context.Context, spec Spec) (*Dataset, error) {
	if err := spec.check(); err != nil {
		return nil, err
	}
	spec.LoadTokenizer = sync.OnceValues(spec.LoadTokenizer)
	recipes, err := spec.recipes(ctx)
	if err != nil {
		return nil, err
	}
	set := Dataset{Cached: true}
	for i, r := range recipes {
		s, cached, err := r.obtain(ctx)
		if err != nil {
			return nil, err
		}
		set.Bytes, set.Cached = set.Bytes+s.memory.Bytes(), set.Cached && cached
		if i == 0 {
			err = set.split(s, &spec)
		} else {
			err = set.addTest(s, spec.Tests[i-1], spec.SequenceLen)
		}
		if err != nil {
			return nil, err
		}
	}
	return &set, nil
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
		training.inputs = append(training.inputs, in)
	}
	recipes := []*recipe{training}
	for _, source := range s.Tests {
		in, err := s.locate(ctx, source, "test")
		if err != nil {
			return nil, err
		}
		recipes = append(recipes, &recipe{spec: s, inputs: []input{in}})
	}
	return recipes, nil
}

func (s *Spec) locate(ctx context.Context, source Source, defaultSplit string) (input, error) {
	if err := source.check(); err != nil {
		return input{}, fmt.Errorf("data set %s: %w", source.Path, err)
	}
	if f := source.Custom; f.Format != "" && f.NoInputFormat == "" {
		s.notice("%s: as in axolotl, format applies only to rows with an input; set no_input_format for any others",
			source.Path)
	}
	records, err := corpus.Open(ctx, corpus.Spec{
		Path: source.Path, Format: source.Format, Name: source.Name, Split: cmp.Or(source.Split, defaultSplit),
		DataFiles: source.DataFiles, Revision: source.Revision, Skip: source.Skip, Lines: source.Lines,
	}, s.Hub)
	return input{source, records}, err
}

// split divides the stored rows between training and validation.
func (d *Dataset) split(s *store, spec *Spec) error {
	d.Tally = s.Tally
	n := s.Tally.Kept
	if n == 0 {
		return fmt.Errorf("no row is left to train on: %w", s.Tally.nothingLeft(spec.SequenceLen))
	}
	held := heldOut(spec.ValSetSize, n)
	if held == n {
		return fmt.Errorf("val_set_size %v leaves none of the %d usable rows to train on; lower it or add data",
			spec.ValSetSize, n)
	}
	order := newPermutation(n, spec.ShuffleMerged, hash(spec.Seed, mergeStream))
	d.Train, d.Validation = Rows{s, order, 0, n - held, nil}, Rows{s, order, n - held, held, nil}
	return nil
}

// heldOut returns how many of n rows val_set_size holds out. A fraction rounds up, as in the datasets library.
func heldOut(size float64, n int) int {
	if size < 1 {
		size = math.Ceil(size * float64(n))
	}
	return int(min(size, float64(n)))
}

func (d *Dataset) addTest(s *store, source Source, sequenceLen int) error {
	if s.Tally.Kept == 0 {
		return fmt.Errorf("no row of test data set %s is left: %w", source.Path, s.Tally.nothingLeft(sequenceLen))
	}
	stem := testName(source.Path)
	name := stem
	for i := 2; slices.ContainsFunc(d.Tests, func(t TestSet) bool { return t.Name == name }); i++ {
		name = fmt.Sprintf("%s_%d", stem, i)
	}
	d.Tests = append(d.Tests, TestSet{name, Rows{store: s, n: s.Tally.Kept}, s.Tally})
	return nil
}

func testName(path string) string {
	stem, _, _ := strings.Cut(filepath.Base(path), ".")
	words := strings.FieldsFunc(stem, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return cmp.Or(strings.Join(words, "_"), "test")
}
