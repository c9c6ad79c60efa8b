package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
)

// An Amount is some rows and their tokens. It has no name of its own, so that package train can convert an [Account].
type Amount = struct{ Rows, Tokens int }

// An Account says what became of the rows of one data set. Package train documents each field.
type Account struct {
	Name  string
	Test  bool
	Limit string

	Read, Kept, Truncated                 Amount
	TooLong, TooShort, NoLabel, Duplicate Amount
	Divided, Longest                      int
	LeftOut                               map[string]int
	Unusable                              map[string]Skipped `json:",omitzero"`
	FirstTooLong                          string

	HeldOut, Overlap int
}

// A fate is what becomes of a row.
type fate uint8

const (
	kept fate = iota
	tooLong
	tooShort
	noLabel
	duplicate
	skipped
)

// add counts a row.
func (a *Account) add(d draft) {
	switch d.piece {
	case 0:
		a.Read.Rows++
	case 1:
		a.Divided++
	}
	if d.fate == skipped {
		a.skip(d)
		return
	}
	share := [...]*Amount{
		kept: &a.Kept, tooLong: &a.TooLong, tooShort: &a.TooShort, noLabel: &a.NoLabel, duplicate: &a.Duplicate,
	}[d.fate]
	share.Rows++
	if d.fate == tooLong && a.FirstTooLong == "" {
		a.FirstTooLong = d.place
	}
	if d.fate == kept && int(d.tokens) < d.length {
		share.Tokens += int(d.tokens)
		a.Truncated.Rows++
		a.Truncated.Tokens += d.length - int(d.tokens)
	} else {
		share.Tokens += d.length
	}
	a.Read.Tokens += d.length
	a.Longest = max(a.Longest, d.longest)
	for _, what := range d.leftOut {
		if a.LeftOut == nil {
			a.LeftOut = map[string]int{}
		}
		a.LeftOut[what]++
	}
}

func (a *Account) skip(d draft) {
	if a.Unusable == nil {
		a.Unusable = map[string]Skipped{}
	}
	s := a.Unusable[string(d.cause)]
	s.Rows++
	s.First = cmp.Or(s.First, d.place)
	a.Unusable[string(d.cause)] = s
}

// Dropped returns the number of rows left out, for any cause.
func (a Account) Dropped() int {
	rows := a.TooLong.Rows + a.TooShort.Rows + a.NoLabel.Rows + a.Duplicate.Rows
	for _, s := range a.Unusable {
		rows += s.Rows
	}
	return rows
}

// Whole reports whether all that was read is in the kept rows.
func (a Account) Whole() bool { return a.Dropped()+a.Truncated.Rows+len(a.LeftOut) == 0 }

// Title names the data set.
func (a Account) Title() string {
	if a.Test {
		return "test set " + a.Name
	}
	return a.Name
}

// String describes the account in one line.
func (a Account) String() string { return a.Title() + ": " + strings.Join(a.Facts(), "; ") }

// Facts has a phrase for what was kept, and one for each other thing that happened.
func (a Account) Facts() []string {
	rows := a.Kept.Rows + a.Dropped()
	facts := []string{fmt.Sprintf("kept %d of %s and %d of %s",
		a.Kept.Rows, units.Plural(rows, "row"), a.Kept.Tokens, units.Plural(a.Read.Tokens, "token"))}
	note := func(n int, format string, args ...any) {
		if n > 0 {
			facts = append(facts, fmt.Sprintf(format, args...))
		}
	}
	note(a.Divided, "made them from %s by dividing %d", units.Plural(a.Read.Rows, "row"), a.Divided)
	note(a.Dropped(), "dropped %s", a.causes())
	note(a.Truncated.Rows, "truncated %d to %s, losing %s", a.Truncated.Rows, a.Limit, units.Plural(a.Truncated.Tokens, "token"))
	for _, what := range slices.Sorted(maps.Keys(a.LeftOut)) {
		note(a.LeftOut[what], "left out %s (%s)", what, units.Plural(a.LeftOut[what], "row"))
	}
	note(a.HeldOut, "held out %d for validation", a.HeldOut)
	if a.Test {
		note(a.Overlap, "shares %s with the training data", units.Plural(a.Overlap, "row"))
	} else {
		note(a.Overlap, "shares %s with a test set", units.Plural(a.Overlap, "training row"))
	}
	return facts
}

func (a Account) causes() string {
	var causes []string
	note := func(dropped Amount, cause string) {
		if dropped.Rows > 0 {
			causes = append(causes, fmt.Sprintf("%d %s (%s)", dropped.Rows, cause, units.Plural(dropped.Tokens, "token")))
		}
	}
	note(a.TooLong, "longer than "+a.Limit)
	if a.FirstTooLong != "" {
		causes[0] = fmt.Sprintf("%s, first at %s)", strings.TrimSuffix(causes[0], ")"), a.FirstTooLong)
	}
	note(a.TooShort, "shorter than 2 tokens")
	note(a.NoLabel, "with no label to learn from")
	note(a.Duplicate, "equal to an earlier row")
	for _, cause := range slices.Sorted(maps.Keys(a.Unusable)) {
		causes = append(causes, fmt.Sprintf("%d with %s (first at %s)", a.Unusable[cause].Rows, cause, a.Unusable[cause].First))
	}
	return strings.Join(causes, ", ")
}

// check refuses a loss of rows that no setting asked for: most of them for their length, or all of them for any cause.
// needed says that the run cannot do without a row of this data set.
func (a Account) check(spec *Spec, needed bool) error {
	rows := a.Kept.Rows + a.Dropped()
	tooLong := a.Longest > spec.SequenceLen
	switch {
	case spec.Kind == Prompts && a.TooLong.Rows > 0 && (spec.Excess == "" && 2*a.TooLong.Rows > rows || needed):
		return fmt.Errorf("%d of its %s would be dropped as longer than %s, since a prompt is never cut; %s, or set "+
			"excess_length_strategy: drop to train on any others", a.TooLong.Rows, units.Plural(rows, "prompt"), a.Limit, a.longerLimit(spec))
	case spec.Excess == "" && 2*a.TooLong.Rows > rows:
		return fmt.Errorf("%d of its %s would be dropped as longer than %s; %s, or set excess_length_strategy to "+
			"truncate or drop", a.TooLong.Rows, units.Plural(rows, "row"), a.Limit, a.longerLimit(spec))
	case a.Kept.Rows > 0, !needed && (rows == 0 || a.Duplicate.Rows > 0 || tooLong && spec.Excess != ""):
		return nil
	case rows == 0:
		return errors.New("no row is left: split and skip select none of the rows; widen the slice in split, or lower skip")
	}
	remedy := "check that the texts are not empty"
	switch {
	case a.TooLong.Rows > 0:
		remedy = a.longerLimit(spec) + ", or set excess_length_strategy: truncate"
	case tooLong:
		remedy = a.longerLimit(spec)
	case len(a.Unusable) > 0:
		remedy = "check that the right columns are read"
	case a.NoLabel.Rows > 0:
		remedy = "check that the outputs are not empty and the labels not all -100"
	}
	return fmt.Errorf("no row is left: dropped %s; %s", a.causes(), remedy)
}

func (a Account) longerLimit(spec *Spec) string {
	return fmt.Sprintf("%s (the longest row has %d tokens)", spec.longerLimit(), a.Longest)
}
