package dataset

import (
	"errors"
	"fmt"
	"strings"
)

// A Tally counts rows by what became of them. Each chunk of a completion text is a row.
type Tally struct {
	Kept      int
	Truncated int // rows or texts that lost their end

	TooLong   int // dropped: more tokens than the sequence length
	TooShort  int // dropped: fewer than two tokens
	NoLabel   int // dropped: no token after the first bears a label
	Duplicate int // dropped: the same as an earlier row

	Longest int // tokens in the longest row, before dropping or truncation
}

// Dropped returns the number of rows left out, for any cause.
func (t Tally) Dropped() int { return t.TooLong + t.TooShort + t.NoLabel + t.Duplicate }

// String describes the tally in one line, leaving out what did not happen.
func (t Tally) String() string {
	s := fmt.Sprintf("kept %d of %d rows", t.Kept, t.Kept+t.Dropped())
	if t.Dropped() > 0 {
		s += "; dropped " + t.causes()
	}
	if t.Truncated > 0 {
		s += fmt.Sprintf("; truncated %d", t.Truncated)
	}
	return s
}

func (t Tally) causes() string {
	var causes []string
	note := func(n int, cause string) {
		if n > 0 {
			causes = append(causes, fmt.Sprintf("%d %s", n, cause))
		}
	}
	note(t.TooLong, "longer than sequence_len")
	note(t.TooShort, "shorter than 2 tokens")
	note(t.NoLabel, "with no label to learn from")
	note(t.Duplicate, "equal to an earlier row")
	return strings.Join(causes, ", ")
}

// A fate is what becomes of a row.
type fate uint8

const (
	kept fate = iota
	tooLong
	tooShort
	noLabel
	duplicate
)

func (t *Tally) add(d draft) {
	*[...]*int{
		kept: &t.Kept, tooLong: &t.TooLong, tooShort: &t.TooShort, noLabel: &t.NoLabel, duplicate: &t.Duplicate,
	}[d.fate]++
	if d.truncated {
		t.Truncated++
	}
	t.Longest = max(t.Longest, d.length)
}

// nothingLeft explains why no row was kept.
func (t Tally) nothingLeft(sequenceLen int) error {
	remedy := "check that the texts are not empty"
	switch {
	case t.Dropped() == 0:
		return errors.New("split and skip select none of the rows; widen the slice in split, or lower skip")
	case t.Longest > sequenceLen:
		remedy = fmt.Sprintf("raise sequence_len from %d (the longest row has at least %d tokens)", sequenceLen, t.Longest)
		if t.TooLong > 0 {
			remedy += " or set excess_length_strategy: truncate"
		}
	case t.NoLabel > 0:
		remedy = "check that the outputs are not empty and the labels not all -100"
	}
	return fmt.Errorf("dropped %s; %s", t.causes(), remedy)
}
