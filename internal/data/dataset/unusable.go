package dataset

import (
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/data/corpus"
)

// The causes that only a format can see.
const (
	noBoolean    unusable = "a label that is neither true nor false"
	otherPrompts unusable = "different prompts before its two answers"
	noStepLeft   unusable = "no labelled step within max_completion_length"
	noGuesses    unusable = "no log-probabilities from the teacher"
)

func errEmpty(column string) error { return fmt.Errorf("%w in column %.40q", emptyAnswer, column) }

// Skipped counts the unusable rows of one cause, and says where the first is. Like [Amount], it has no name of its own.
type Skipped = struct {
	Rows  int
	First string
}

// A flaw is why a record was skipped.
type flaw struct {
	cause unusable
	place corpus.Place
}

// settle returns the error that a record's conversion ended with, unless the record is unusable and may be skipped.
func (c *converter) settle(err error, place corpus.Place) error {
	cause, ok := errors.AsType[unusable](err)
	if !ok {
		return err
	}
	if c.source.SkipUnusable {
		d := c.newDraft(0, skipped)
		d.flaw, d.leftOut = &flaw{cause, place}, nil
		c.rows = append(c.rows, d)
		return nil
	}
	remedy := "correct it"
	if cause == cutToNothing {
		remedy = c.spec.longerLimit()
	} else if cause == noStepLeft {
		remedy = "raise that"
	}
	return fmt.Errorf("%w; %s, or drop such rows with skip_unusable_rows: true in the data set's entry", err, remedy)
}
