// Package data turns data set files into rows of tokens, and rows into the micro-batches of a run.
//
// [Load] reads, tokenises, filters and splits the rows. A [Schedule] then maps any step and micro-batch to its tokens.
// Both are pure functions of the files and the settings: neither depends on threads, ranks or earlier calls.
package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
)

// A Source is one entry of the config's datasets.
type Source struct {
	Path   string // a local file
	Format string // ds_type: "json", or empty
	Type   string // "alpaca", "completion", or empty for pretokenized rows
	Field  string // the text column of type completion; empty means "text"
}

// Excess says what becomes of a row longer than the sequence length. The zero value is [Drop].
type Excess string

// The values of excess_length_strategy.
const (
	Drop     Excess = "drop"
	Truncate Excess = "truncate"
	Raise    Excess = "raise"
)

// A Tokenizer turns text into ids. It must be safe for concurrent use.
type Tokenizer interface {
	// AppendInput appends the ids of text to dst, with the special tokens that the tokenizer puts around a model's
	// input. It cuts the text short to append at most limit ids, and reports whether it had to.
	AppendInput(dst []int32, text string, limit int) (ids []int32, cut bool, err error)
	// BOS returns the token that begins a sequence, if there is one.
	BOS() (int32, bool)
	// EOS returns the token that ends a sequence, if there is one.
	EOS() (int32, bool)
}

// A Spec says which rows to load.
type Spec struct {
	Sources       []Source // concatenated in order
	SequenceLen   int
	VocabSize     int // the model's; every id and label must be below it
	Excess        Excess
	TrainOnInputs bool
	ShuffleMerged bool    // shuffle all rows before the split
	ValSetSize    float64 // a fraction of the rows if below 1, else their number
	Seed          int64
	Threads       int // 0 means all cores

	// LoadTokenizer is called at most once, and only if a source has a type.
	LoadTokenizer func() (Tokenizer, error)
}

// A Dataset holds the rows that [Load] kept.
type Dataset struct {
	Train, Validation Rows
	Tally             Tally
	Bytes             int64 // the memory that the rows hold
}

// Load reads the rows of every source. It fails unless at least one is left to train on.
func Load(ctx context.Context, spec Spec) (*Dataset, error) {
	formats, err := spec.formats()
	if err != nil {
		return nil, err
	}
	var blocks []*block
	for i, source := range spec.Sources {
		more, err := readSource(ctx, source.Path, formats[i], &spec)
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, more...)
	}

	var set Dataset
	for _, b := range blocks {
		set.Tally.add(b.tally)
		set.Bytes += b.bytes
	}
	if set.Tally.Kept == 0 {
		return nil, set.Tally.nothingLeft(spec.SequenceLen)
	}
	held, err := validationRows(spec.ValSetSize, set.Tally.Kept)
	if err != nil {
		return nil, err
	}
	rows := spec.merge(blocks, set.Tally.Kept)
	set.Train, set.Validation = Rows{rows[:len(rows)-held]}, Rows{rows[len(rows)-held:]}
	return &set, nil
}

// formats checks the spec and returns each source's format, so that a mistake shows before any file is read.
func (s *Spec) formats() ([]format, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	for _, source := range s.Sources {
		if err := source.check(); err != nil {
			return nil, err
		}
	}
	tokenizer := sync.OnceValues(s.LoadTokenizer)
	formats := make([]format, len(s.Sources))
	for i, source := range s.Sources {
		var err error
		if formats[i], err = newFormat(source, s, tokenizer); err != nil {
			return nil, fmt.Errorf("data set %s: %w", source.Path, err)
		}
	}
	return formats, nil
}

func (s *Spec) check() error {
	switch size := s.ValSetSize; {
	case len(s.Sources) == 0:
		return errors.New("datasets is empty; list at least one file")
	case s.SequenceLen < minTokens || s.SequenceLen > maxSequenceLen:
		return fmt.Errorf("sequence_len is %d; it must be from %d to %d", s.SequenceLen, minTokens, maxSequenceLen)
	case s.Excess != "" && s.Excess != Drop && s.Excess != Truncate && s.Excess != Raise:
		return fmt.Errorf("excess_length_strategy is %q; use drop, truncate or raise", s.Excess)
	case !(size >= 0) || size > 1 && size != math.Trunc(size):
		return fmt.Errorf("val_set_size is %v; give a fraction below 1 or a whole number of rows", size)
	}
	return nil
}

func (s *Spec) threads() int { return cmp.Or(max(s.Threads, 0), runtime.GOMAXPROCS(0)) }

// merge lists the n rows of the blocks in their stored order.
func (s *Spec) merge(blocks []*block, n int) []row {
	order := newPermutation(n, s.ShuffleMerged, hash(s.Seed, mergeStream))
	rows := make([]row, n)
	i := 0
	for _, b := range blocks {
		for _, r := range b.rows {
			rows[order.at(i)] = r
			i++
		}
	}
	return rows
}

// validationRows returns how many of n rows val_set_size holds out. A fraction rounds up, as in the datasets library.
func validationRows(size float64, n int) (int, error) {
	held := size
	if size < 1 {
		held = math.Ceil(size * float64(n))
	}
	if held >= float64(n) {
		return 0, fmt.Errorf("val_set_size %v leaves none of the %d usable rows to train on; lower it or add data", size, n)
	}
	return int(held), nil
}
